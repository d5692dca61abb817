#pragma once

// The layout of prepared weights, which every portable kernel reads.
//
// A *tile* is 16 rows by 128 columns: eight *steps* of an MMA. Four tiles, one below the other,
// make a *slab*, which one bulk copy fetches. The slabs of 64 rows follow each other as a *panel*.
// Padding holds zeros.
//
// A tile starts with its codes, as words [step][row / 2][quarter]. A word is one lane's A fragment:
// two rows, at columns 2q, 2q + 1, 2q + 8 and 2q + 9 of the step. The MMA takes those rows for r
// and r + 8, so a lane's outputs are neighbours. Then come the scales, as words [row / 2][step /
// 2], each for both rows and two steps. unpack.cuh gives the bits of a word.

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

/// Where a tile has the four words of codes, and the word of scales, of a pair of rows at a step.
__host__ __device__ constexpr int codes_offset(int row_pair, int step) {
  return step * step_bytes + row_pair * 16;
}
__host__ __device__ constexpr int scales_offset(int row_pair, int step) {
  return tile_code_bytes + row_pair * 16 + step / 2 * 4;
}

inline constexpr int slab_tiles = 4;
inline constexpr int slab_bytes = slab_tiles * tile_bytes;
inline constexpr int panel_rows = slab_tiles * tile_rows;

/// An unpacked weight is code × scale over this, which is exact in BF16 and in FP16.
inline constexpr float unpacked_divisor = 128;

struct Weights {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;

  __host__ __device__ static float divisor() { return unpacked_divisor; }
  __host__ __device__ int panels() const { return (rows + panel_rows - 1) / panel_rows; }
  __host__ __device__ int depth() const { return (columns + tile_columns - 1) / tile_columns; }
  __host__ __device__ std::size_t panel_bytes() const { return std::size_t{slab_bytes} * depth(); }
  __host__ __device__ std::size_t bytes() const { return panel_bytes() * panels(); }

  /// The tile that holds a row, at a depth along K.
  __host__ __device__ std::byte* tile(int row, int at_depth) const {
    return data + row / panel_rows * panel_bytes() + std::size_t{slab_bytes} * at_depth +
           std::size_t{tile_bytes} * (row % panel_rows / tile_rows);
  }
};

}  // namespace perclock::internal::packed
