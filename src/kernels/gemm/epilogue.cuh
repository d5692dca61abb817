#pragma once

// The epilogue: scale the accumulators, add the bias, round and store.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/array>

#include "kernels/gemm/params.hpp"

namespace perclock::internal {

/// The epilogue's inputs for one output column. Kernels load them early, to hide DRAM latency.
struct ScaleBias {
  float scale;
  float bias;
};

/// Without `scales_columns`, the caller applies any `column_scales` itself.
template <class Weights>
__device__ ScaleBias load_scale_bias(const GemmParams<Weights>& params, int column,
                                     bool scales_columns = true) {
  column = min(column, params.weights.rows - 1);
  // The three loads are independent, so their latencies overlap.
  const auto* const biases = static_cast<const std::uint16_t*>(params.bias);
  const std::uint16_t bias = biases != nullptr ? __ldg(biases + column) : 0;
  const float x_scale = params.x_scale != nullptr ? __ldg(params.x_scale) : 1;
  float scale = params.global_scale;
  if (params.column_scales != nullptr)
    scale = scales_columns ? __ldg(params.column_scales + column) : 1;
  return {scale * params.weights.divisor() * x_scale,
          params.y_type == DType::f16 ? __half2float(__ushort_as_half(bias))
                                      : __bfloat162float(__ushort_as_bfloat16(bias))};
}

/// A lane's accumulators for 16 rows by 8 tokens: two tokens of one row, then of the next row.
using AccFrag = cuda::std::array<float, 4>;

/// Reduces partial accumulators that are `stride` apart in shared memory, in a fixed order.
__device__ inline AccFrag reduce_partials(const float4* first, int count, int stride) {
  AccFrag acc{};
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const float4 partial = first[static_cast<std::ptrdiff_t>(i) * stride];
    acc = {acc[0] + partial.x, acc[1] + partial.y, acc[2] + partial.z, acc[3] + partial.w};
  }
  return acc;
}

__device__ inline std::uint32_t round_pair(float first, float second, DType type) {
  if (type == DType::f16) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | std::uint32_t{pair.y} << 16U;
  }
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | std::uint32_t{pair.y} << 16U;
}

/// Stores a lane's outputs for one weight tile. Stores outside y are predicated off.
class TileWriter {
 public:
  /// `scale_bias` has an entry for each of the tile's rows.
  template <class Weights>
  __device__ TileWriter(const GemmParams<Weights>& params, int first_token, int first_row,
                        const ScaleBias* scale_bias) {
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int token = first_token + lane % 4 * 2;
    const int row = lane / 4 * 2;
    type_ = params.y_type;
    stride_ = params.weights.rows;
    columns_left_ = stride_ - first_row - row;
    tokens_left_ = columns_left_ > 0 ? params.tokens - token : 0;
    to_ = static_cast<std::uint16_t*>(params.y) + std::int64_t{token} * stride_ + first_row + row;
    scale_bias_ = {scale_bias[row], scale_bias[row + 1]};
  }

  /// Stores the eight tokens from first_token + 8 × b_frag on.
  __device__ void write(int b_frag, const AccFrag& acc) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = 8 * b_frag + i;
      const std::uint32_t pair =
          round_pair(fmaf(acc[i], scale_bias_[0].scale, scale_bias_[0].bias),
                     fmaf(acc[i + 2], scale_bias_[1].scale, scale_bias_[1].bias), type_);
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
  cuda::std::array<ScaleBias, 2> scale_bias_;
};

}  // namespace perclock::internal
