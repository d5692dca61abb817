#pragma once

// The epilogue: scale the accumulators, add the bias, round and store.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/array>
#include <cuda/std/bit>

#include "kernels/gemm/params.hpp"
#include "kernels/ptx/loads.cuh"

namespace perclock::internal {

/// The epilogue's inputs for one output column. Kernels load them early, to hide DRAM latency.
struct ScaleBias {
  float scale;
  float bias;
};

template <class Weights>
__device__ ScaleBias scale_bias_of(const GemmParams<Weights>& params, float scale, float x_scale,
                                   std::uint16_t bias) {
  return {scale * params.weights.divisor() * x_scale,
          params.y_type == DType::f16 ? __half2float(__ushort_as_half(bias))
                                      : __bfloat162float(__ushort_as_bfloat16(bias))};
}

/// Without `scales_columns`, the caller applies any `column_scales` itself.
template <class Weights>
__device__ ScaleBias load_scale_bias(const GemmParams<Weights>& params, int column,
                                     bool scales_columns = true) {
  column = min(column, params.weights.rows - 1);
  // The three loads are independent, so their latencies overlap.
  const auto* const biases = static_cast<const std::uint16_t*>(params.bias);
  const std::uint16_t bias = biases != nullptr ? biases[column] : 0;
  const float x_scale = params.x_scale != nullptr ? *params.x_scale : 1;
  float scale = params.global_scale;
  if (params.column_scales != nullptr) scale = scales_columns ? params.column_scales[column] : 1;
  return scale_bias_of(params, scale, x_scale, bias);
}

/// For a lane's two rows of a weight tile.
using RowScales = cuda::std::array<ScaleBias, 2>;

/// A weight tile's scales and biases, in one register of a warp. Only `of_lane` waits for them.
class TileScales {
 public:
  template <class Weights>
  __device__ TileScales(const GemmParams<Weights>& params, int first_row)
      : word_(__float_as_uint(params.global_scale)) {
    const int row = min(first_row + static_cast<int>(threadIdx.x % 16), params.weights.rows - 1);
    if (threadIdx.x % 32 < 16) {
      if (params.column_scales != nullptr) word_ = __float_as_uint(params.column_scales[row]);
    } else {
      word_ = params.bias != nullptr ? static_cast<const std::uint16_t*>(params.bias)[row] : 0;
    }
  }

  template <class Weights>
  __device__ RowScales of_lane(const GemmParams<Weights>& params) const {
    const float x_scale = params.x_scale != nullptr ? *params.x_scale : 1;
    const auto of_row = [&](int row) {
      return scale_bias_of(params, __uint_as_float(__shfl_sync(~0U, word_, row)), x_scale,
                           __shfl_sync(~0U, word_, 16 + row));
    };
    const auto row = static_cast<int>(threadIdx.x % 32 / 4 * 2);
    return {of_row(row), of_row(row + 1)};
  }

 private:
  std::uint32_t word_;
};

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
  const __half2_raw f16 = __floats2half2_rn(first, second);
  const __nv_bfloat162_raw bf16 = __floats2bfloat162_rn(first, second);
  return type == DType::f16 ? cuda::std::bit_cast<std::uint32_t>(f16)
                            : cuda::std::bit_cast<std::uint32_t>(bf16);
}

/// Stores a lane's outputs for one weight tile. Stores outside y are predicated off.
class TileWriter {
 public:
  /// `scale_bias` has an entry for each of the tile's rows.
  template <class Weights>
  __device__ TileWriter(const GemmParams<Weights>& params, int first_token, int first_row,
                        const ScaleBias* scale_bias)
      : TileWriter(params, first_token, first_row,
                   RowScales{scale_bias[static_cast<unsigned>(threadIdx.x % 32 / 4 * 2)],
                             scale_bias[threadIdx.x % 32 / 4 * 2 + 1]}) {}

  template <class Weights>
  __device__ TileWriter(const GemmParams<Weights>& params, int first_token, int first_row,
                        const RowScales& scales)
      : scale_bias_(scales) {
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int token = first_token + lane % 4 * 2;
    const int row = lane / 4 * 2;
    type_ = params.y_type;
    stride_ = params.weights.rows;
    columns_left_ = params.weights.rows - first_row - row;
    tokens_left_ = columns_left_ > 0 ? params.tokens - token : 0;
    to_ = static_cast<std::uint16_t*>(params.y) + std::int64_t{token} * stride_ + first_row + row;
  }

  /// Stores the eight tokens from first_token + 8 × b_frag on. A kernel's last warps do this alone,
  /// and would wait at every branch.
  __device__ void write(int b_frag, const AccFrag& acc, bool is_wanted = true) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = 8 * b_frag + i;
      const std::uint32_t pair =
          round_pair(fmaf(acc[i], scale_bias_[0].scale, scale_bias_[0].bias),
                     fmaf(acc[i + 2], scale_bias_[1].scale, scale_bias_[1].bias), type_);
      const bool is_inside = is_wanted && token < tokens_left_;
      const bool is_unaligned = is_inside && stride_ % 2 != 0;
      ptx::st_global_pair(to_ + std::uint64_t{static_cast<unsigned>(token)} * stride_, pair,
                          is_inside && !is_unaligned, is_unaligned,
                          is_unaligned && columns_left_ > 1);
    }
  }

  /// Stores all the tokens of `acc`. A tile that lies wholly inside y needs no checks.
  template <std::size_t Count>
  __device__ void write_all(const cuda::std::array<float, Count>& acc) const {
    constexpr int b_frags = Count / 4;
    if (b_frags >= 8 && stride_ % 2 == 0 && tokens_left_ > 8 * b_frags - 7) {
      if (type_ == DType::f16) {
        write_inside<DType::f16>(acc);
      } else {
        write_inside<DType::bf16>(acc);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < b_frags; ++i)
      write(i, {acc[4 * i], acc[4 * i + 1], acc[4 * i + 2], acc[4 * i + 3]});
  }

 private:
  template <DType Type, std::size_t Count>
  __device__ void write_inside(const cuda::std::array<float, Count>& acc) const {
    auto* const pairs = reinterpret_cast<std::uint32_t*>(to_);
#pragma unroll
    for (int i = 0; i < int{Count} / 2; ++i) {
      const int first = i / 2 * 4 + i % 2;
      pairs[std::int64_t{i / 2 * 8 + i % 2} * (stride_ / 2)] =
          round_pair(fmaf(acc[first], scale_bias_[0].scale, scale_bias_[0].bias),
                     fmaf(acc[first + 2], scale_bias_[1].scale, scale_bias_[1].bias), Type);
    }
  }

  DType type_;
  unsigned stride_;
  int columns_left_;
  int tokens_left_;
  std::uint16_t* to_;
  RowScales scale_bias_;
};

}  // namespace perclock::internal
