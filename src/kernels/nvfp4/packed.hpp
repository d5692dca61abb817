#pragma once

// The layout of prepared weights, which every portable kernel reads.
//
// A *tile* is 16 rows by 128 columns: eight k-steps of an MMA. A *slab* is four vertically adjacent
// tiles, which one TMA load fetches. A *panel* is the consecutive slabs of 64 rows, across all of
// K. Padding is zero. A *k-tile* is a tile's index along K.
//
// A tile starts with its codes, as words [step][row / 2][q], where q is lane % 4. A word is one
// lane's A fragment: two rows, at columns 2q, 2q + 1, 2q + 8 and 2q + 9 of the step. The MMA sees
// them as rows r and r
// + 8, so a lane's outputs are adjacent. The scales follow, as words [row / 2][step / 2], each for
// both rows and two steps. dequantize.cuh gives the bits of a word.

#include <cstddef>

#include "formats/scale_grid.hpp"

namespace perclock::internal::packed {

inline constexpr int step_columns = 16;
inline constexpr int tile_steps = 8;
inline constexpr int tile_rows = 16;
inline constexpr int tile_columns = tile_steps * step_columns;
inline constexpr int step_bytes = tile_rows * step_columns / 2;
inline constexpr int tile_code_bytes = tile_steps * step_bytes;
inline constexpr int tile_bytes = tile_code_bytes + tile_rows * tile_steps;

/// Offsets in a tile of the four code words, and of the scale word, for a row pair and k-step.
__host__ __device__ constexpr int codes_offset(int row_pair, int step) {
  return step * step_bytes + row_pair * 16;
}
__host__ __device__ constexpr int scales_offset(int row_pair, int step) {
  return tile_code_bytes + row_pair * 16 + step / 2 * 4;
}

inline constexpr int slab_tiles = 4;
inline constexpr int slab_bytes = slab_tiles * tile_bytes;
inline constexpr int panel_rows = slab_tiles * tile_rows;

/// Dequantization yields code × scale / this divisor, which is exact in BF16 and in FP16.
inline constexpr float dequant_divisor = 128;

struct Weights {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;

  __host__ __device__ static float divisor() { return dequant_divisor; }
  __host__ __device__ int panels() const { return (rows + panel_rows - 1) / panel_rows; }
  __host__ __device__ int k_tiles() const { return (columns + tile_columns - 1) / tile_columns; }
  __host__ __device__ std::size_t panel_bytes() const {
    return std::size_t{slab_bytes} * k_tiles();
  }
  __host__ __device__ std::size_t bytes() const { return panel_bytes() * panels(); }

  /// The tile that holds a row, at a k-tile index.
  __host__ __device__ std::byte* tile(int row, int k_tile) const {
    return data + row / panel_rows * panel_bytes() + std::size_t{slab_bytes} * k_tile +
           std::size_t{tile_bytes} * (row % panel_rows / tile_rows);
  }
};

}  // namespace perclock::internal::packed
