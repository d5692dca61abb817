#pragma once

// Loads row-major weights straight into registers. With this reader, the fused kernel is the plain
// FP8 matvec, so the loads are tuned for that.

#include "formats/lossless/e4m3.hpp"
#include "kernels/lossless/reader.cuh"

namespace perclock::internal::lossless {

/// Unless `Scalar`, every row is aligned to 16 bytes, and E4M3 has no NaN.
template <DType Type, bool Scalar>
class PlainReader {
  static constexpr bool is_bf16 = Type == DType::bf16;
  static constexpr int element_bytes = is_bf16 ? 2 : 1;

  // x is zero beyond K. So if all weights are finite, loads can be clamped instead of predicated.
  static constexpr bool clamps_k = !is_bf16 && !Scalar;

 public:
  static constexpr bool splits_steps = false;

  /// Scalar loads produce both BF16 fragments. Vector loads keep the stored type.
  using Tile = array<WeightFrag, is_bf16 || Scalar ? 2 : 1>;

  __device__ PlainReader(const Weights& weights, int panel, int k_tile, int stride, void* /*table*/)
      : stride_(stride * tile_columns) {
    const int column = k_tile * tile_columns + column_of(0);
    columns_left_ = weights.columns - column;
    const int first_column = clamps_k ? min(column, weights.columns - 16) : column;
#pragma unroll
    for (int i = 0; i < lane_rows; ++i) {
      // Out-of-bounds rows are clamped, since their outputs are never stored.
      const std::int64_t row = min(panel * tile_rows + row_of(lane_id(), i), weights.rows - 1);
      rows_[i] = weights.data + (row * weights.columns + first_column) * element_bytes;
    }
  }

  __device__ void fill_table(Tile& /*first*/) {}
  __device__ Tile load_first() { return load_next(); }

  __device__ Tile load_next() {
    Tile tile{};
#pragma unroll
    for (int i = 0; i < lane_rows * static_cast<int>(tile.size()); ++i) {
      const int half = i % tile.size();
      const int row = i / tile.size();
      const int column = column_of(half) - column_of(0);
      const std::byte* const from =
          rows_[row] + static_cast<std::ptrdiff_t>(column * element_bytes);
      if constexpr (Scalar) {
        tile[half][row] = load_eight(from, columns_left_ - column, read_one);
      } else if (clamps_k || column < columns_left_) {
        tile[half][row] = ptx::ld_global_nc_v4_l2_256b(from);
      }
    }
    columns_left_ -= stride_;
    const unsigned step = clamps_k && columns_left_ <= 0 ? 0 : stride_ * element_bytes;
#pragma unroll
    for (const std::byte*& row : rows_) row += step;
    return tile;
  }

  template <class Visit>
  __device__ void decode(const Tile& tile, Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (is_bf16 || Scalar) {
        visit(half, tile[half]);
      } else {
        WeightFrag frag;
#pragma unroll
        for (int i = 0; i < 4 * lane_rows; ++i)
          frag[i / 4][i % 4] = widen_pair(tile[0][i / 4][2 * half + i % 4 / 2], i % 2);
        visit(half, frag);
      }
    }
  }

  __device__ static int column_of(int half) {
    return is_bf16 ? lane_id() % 4 * 8 + 32 * half : lane_id() % 4 * 16 + 8 * half;
  }

  __device__ static float factor(int /*lane_row*/) { return 1; }

 private:
  __device__ static std::uint32_t read_one(const void* from, int index) {
    if constexpr (is_bf16) return read_u16(from, index);
    return widen_e4m3(__ldg(static_cast<const std::uint8_t*>(from) + index));
  }

  // Sign-extends each code to 16 bits, and shifts it into BF16's fields.
  __device__ static std::uint32_t widen_pair(std::uint32_t codes, int which) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(codes) : "r"(which == 0 ? 0x9180 : 0xB3A2));
    return multiply_pairs(codes << 4U & 0x87F0 * both_halves, pair_of_powers(127 - 7));
  }

  int stride_;
  int columns_left_;
  array<const std::byte*, lane_rows> rows_;
};

}  // namespace perclock::internal::lossless
