#pragma once

// The kernels that pack on a GPU. They give the host's bytes. All pointers are the GPU's.

#include <span>

#include "formats/lossless/layout.hpp"
#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

struct Coding {
  Matrix weights;
  const std::uint8_t* codes = nullptr;  ///< the codebook's
  std::uint8_t* shifts = nullptr;       ///< for whole panels
  std::uint32_t* starts = nullptr;      ///< for each tile
};

/// Copies those rows of the weights, one after another.
void launch_gather_rows(const Matrix& weights, std::span<const int> rows, void* to, Stream stream);

/// Writes the shifts, and into `starts` the length of each tile's segment.
void launch_measure_tiles(const Coding& coding, const Layout& layout, float shift_offset,
                          Stream stream);

/// Reads the shifts and the starts. Writes an image's tiles and its side list.
void launch_write_tiles(const Coding& coding, const Layout& layout, std::byte* image,
                        Stream stream);

}  // namespace perclock::internal::lossless
