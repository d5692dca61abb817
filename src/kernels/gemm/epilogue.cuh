#pragma once

// From sums to outputs.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/array>

#include "kernels/gemm/product.hpp"

namespace perclock::internal {

/// What turns a column's sum into its output. Kernels fetch it early, since it may lie in DRAM.
struct ColumnFinish {
  float scale;
  float bias;
};

/// Without `scales_columns`, the caller applies any `column_scales` itself.
template <class Weights>
__device__ ColumnFinish fetch_finish(const ProductOf<Weights>& product, int column,
                                     bool scales_columns = true) {
  column = min(column, product.weights.rows - 1);
  // No load depends on another, so all three wait together.
  const auto* const biases = static_cast<const std::uint16_t*>(product.bias);
  const std::uint16_t bias = biases != nullptr ? __ldg(biases + column) : 0;
  const float x_scale = product.x_scale != nullptr ? __ldg(product.x_scale) : 1;
  float scale = product.global_scale;
  if (product.column_scales != nullptr)
    scale = scales_columns ? __ldg(product.column_scales + column) : 1;
  return {scale * product.weights.divisor() * x_scale,
          product.y_type == DType::f16 ? __half2float(__ushort_as_half(bias))
                                       : __bfloat162float(__ushort_as_bfloat16(bias))};
}

/// A lane's share of 16 rows by 8 tokens: one row at two tokens, and then the next row.
using Fragment = cuda::std::array<float, 4>;

/// Of fragments that lie `stride` apart in shared memory, in their order.
__device__ inline Fragment add_up(const float4* first, int count, int stride) {
  Fragment sums{};
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const float4 part = first[static_cast<std::ptrdiff_t>(i) * stride];
    sums = {sums[0] + part.x, sums[1] + part.y, sums[2] + part.z, sums[3] + part.w};
  }
  return sums;
}

__device__ inline std::uint32_t round_pair(float first, float second, DType type) {
  if (type == DType::f16) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | std::uint32_t{pair.y} << 16U;
  }
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | std::uint32_t{pair.y} << 16U;
}

/// Writes a lane's outputs for one tile of the weights, and leaves out those that y does not have.
class TileWriter {
 public:
  /// `finish` is that of the tile's rows.
  template <class Weights>
  __device__ TileWriter(const ProductOf<Weights>& product, int first_token, int first_row,
                        const ColumnFinish* finish) {
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int token = first_token + lane % 4 * 2;
    const int row = lane / 4 * 2;
    type_ = product.y_type;
    stride_ = product.weights.rows;
    columns_left_ = stride_ - first_row - row;
    tokens_left_ = columns_left_ > 0 ? product.tokens - token : 0;
    to_ = static_cast<std::uint16_t*>(product.y) + std::int64_t{token} * stride_ + first_row + row;
    finish_ = {finish[row], finish[row + 1]};
  }

  /// Of the eight tokens at that place after the first.
  __device__ void write(int octet, const Fragment& sums) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = 8 * octet + i;
      const std::uint32_t pair =
          round_pair(fmaf(sums[i], finish_[0].scale, finish_[0].bias),
                     fmaf(sums[i + 2], finish_[1].scale, finish_[1].bias), type_);
      std::uint16_t* const to = to_ + std::int64_t{token} * stride_;
      if (token >= tokens_left_) continue;
      if (stride_ % 2 == 0) {
        *reinterpret_cast<std::uint32_t*>(to) = pair;
      } else {
        to[0] = pair;
        if (columns_left_ > 1) to[1] = pair >> 16U;
      }
    }
  }

 private:
  DType type_;
  int stride_;
  int columns_left_;
  int tokens_left_;
  std::uint16_t* to_;
  cuda::std::array<ColumnFinish, 2> finish_;
};

}  // namespace perclock::internal
