#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/names.hpp"
#include "base/units.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::nvfp4 {
constexpr auto names(ScaleLayout /*tag*/) {
  using enum ScaleLayout;
  return internal::names_by_value<ScaleLayout>({{rows, "rows"}, {tiles_128x4, "128x4"}});
}
}  // namespace perclock::nvfp4

namespace perclock::internal {

using nvfp4::ScaleLayout;

/// Where each block's scale byte lies. Usable in host and device code.
struct ScaleGrid {
  static constexpr std::size_t tile_rows = 128;
  static constexpr std::size_t tile_columns = 4;

  std::size_t rows = 0;
  std::size_t columns = 0;  ///< of blocks
  ScaleLayout layout = ScaleLayout::rows;

  __host__ __device__ bool is_tiled() const { return layout == ScaleLayout::tiles_128x4; }
  __host__ __device__ std::size_t blocks() const { return rows * columns; }
  __host__ __device__ std::size_t bytes() const { return padded_rows() * padded_columns(); }

  __host__ __device__ std::size_t padded_rows() const {
    return is_tiled() ? round_up(rows, tile_rows) : rows;
  }

  __host__ __device__ std::size_t padded_columns() const {
    return is_tiled() ? round_up(columns, tile_columns) : columns;
  }

  __host__ __device__ std::size_t offset(std::size_t row, std::size_t column) const {
    if (!is_tiled()) return row * columns + column;
    const std::size_t tile =
        row / tile_rows * divide_up(columns, tile_columns) + column / tile_columns;
    return tile * tile_rows * tile_columns + row % 32 * 16 + row % tile_rows / 32 * tile_columns +
           column % tile_columns;
  }
};

/// The most elements of a matrix, which lets a kernel count its blocks in 32 bits.
inline constexpr std::int64_t most_matrix_elements = std::int64_t{1} << 35U;

/// Throws InputError, which names the format, unless a row is whole blocks.
ScaleGrid scale_grid(std::string_view format, int block, std::int64_t rows, std::int64_t columns,
                     ScaleLayout layout);

}  // namespace perclock::internal
