#pragma once

// Codes one panel: up to 32 rows of a matrix on the host. Any number of threads may do so at once.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "formats/lossless/codebook.hpp"

namespace perclock::internal::lossless {

struct CodedPanel {
  std::array<std::uint8_t, tile_rows> shifts{};
  std::vector<std::uint32_t> side;
  std::vector<std::uint32_t> ends;  ///< of each tile's segment of `side`
};

/// Writes the planes of its tiles to `tiles`, unless that is null.
CodedPanel code_panel(const Matrix& rows, const Codebook& book, std::byte* tiles);

}  // namespace perclock::internal::lossless
