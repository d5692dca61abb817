#pragma once

// Reads row-major weights from DRAM straight to registers.

#include "formats/lossless/e4m3.hpp"
#include "kernels/lossless/strip.cuh"

namespace perclock::internal::lossless {

/// Unless `Ragged`, every row is aligned to 16 bytes, and E4M3 has no NaN.
template <DType Type, bool Ragged>
class PlainReader {
  static constexpr bool is_bf16 = Type == DType::bf16;
  static constexpr int element_bytes = is_bf16 ? 2 : 1;

  // Columns beyond K meet zeros in x. Where all weights are finite, any can stand in for them.
  static constexpr bool stands_in = !is_bf16 && !Ragged;

 public:
  /// Ragged, it holds both strips. Otherwise it holds them as they lie in memory.
  using Tile = array<Strip, is_bf16 || Ragged ? 2 : 1>;

  __device__ PlainReader(const Weights& weights, int panel, int depth, int stride, void* /*table*/)
      : stride_(stride * tile_columns) {
    const int column = depth * tile_columns + column_of(0);
    columns_left_ = weights.columns - column;
    const int first_column = stands_in ? min(column, weights.columns - 16) : column;
#pragma unroll
    for (int i = 0; i < lane_rows; ++i) {
      // The sums of a row that the weights lack are never stored, so any row can stand in.
      const std::int64_t row = min(panel * tile_rows + row_of(own_lane(), i), weights.rows - 1);
      rows_[i] = weights.data + (row * weights.columns + first_column) * element_bytes;
    }
  }

  __device__ void prepare(Tile& /*first*/) {}
  __device__ Tile load_first() { return load_next(); }

  __device__ Tile load_next() {
    Tile tile{};
#pragma unroll
    for (int i = 0; i < lane_rows * static_cast<int>(tile.size()); ++i) {
      const int half = i % tile.size();
      const int row = i / tile.size();
      const int column = column_of(half) - column_of(0);
      const std::byte* const from = rows_[row] + column * element_bytes;
      if constexpr (Ragged) {
        tile[half][row] = load_eight(from, columns_left_ - column, read_one);
      } else if (stands_in || column < columns_left_) {
        tile[half][row] = ptx::load_streaming_with_neighbours(from);
      }
    }
    columns_left_ -= stride_;
    const unsigned step = stands_in && columns_left_ <= 0 ? 0 : stride_ * element_bytes;
#pragma unroll
    for (const std::byte*& row : rows_) row += step;
    return tile;
  }

  template <class Visit>
  __device__ void decode(const Tile& tile, Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (is_bf16 || Ragged) {
        visit(half, tile[half]);
      } else {
        Strip strip;
#pragma unroll
        for (int i = 0; i < 4 * lane_rows; ++i)
          strip[i / 4][i % 4] = widen_pair(tile[0][i / 4][2 * half + i % 4 / 2], i % 2);
        visit(half, strip);
      }
    }
  }

  __device__ static int column_of(int half) {
    return is_bf16 ? own_lane() % 4 * 8 + 32 * half : own_lane() % 4 * 16 + 8 * half;
  }

  __device__ static float factor(int /*own_row*/) { return 1; }

 private:
  __device__ static std::uint32_t read_one(const void* from, int index) {
    if constexpr (is_bf16) return read_half(from, index);
    return widen_e4m3(__ldg(static_cast<const std::uint8_t*>(from) + index));
  }

  // Each code is extended by its sign to 16 bits, and moved under the bits of a BF16.
  __device__ static std::uint32_t widen_pair(std::uint32_t codes, int which) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(codes) : "r"(which == 0 ? 0x9180 : 0xB3A2));
    return multiply_pairs(codes << 4U & 0x87F0 * both_halves, pair_of_powers(127 - 7));
  }

  int stride_;
  int columns_left_;
  array<const std::byte*, lane_rows> rows_;
};

}  // namespace perclock::internal::lossless
