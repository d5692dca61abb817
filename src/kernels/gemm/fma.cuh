#pragma once

// A slow GEMM for weights that no 16-bit type holds. A warp takes a row of them. It sums in FP64,
// since a code times its scale can overflow FP32.

#include <algorithm>

#include "base/cuda/runtime.hpp"
#include "formats/minifloat.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/tiles.hpp"

namespace perclock::internal::fma_loop {

using namespace packed;

constexpr int warps = 8;
constexpr int tokens_at_once = 8;

/// `Format::whole_scale(byte, row's scale)` gives a block's scale, with that of its row in it.
template <class Format, class Input>
// NOLINTNEXTLINE(readability-function-cognitive-complexity): a plain nest of loops
__global__ __launch_bounds__(32 * warps) void fma_kernel(TileParams params) {
  constexpr int block_columns = Format::block_steps * step_columns;
  const Weights& weights = params.weights;
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto row = static_cast<int>(blockIdx.x * warps + threadIdx.x / 32);
  if (row >= weights.rows) return;
  const float row_scale =
      params.column_scales != nullptr ? params.column_scales[row] : params.global_scale;
  params.global_scale = 1;
  const ScaleBias scale_bias = load_scale_bias(params, row, /*scales_columns=*/false);

  for (std::int64_t first = std::int64_t{blockIdx.y} * tokens_at_once; first < params.tokens;
       first += std::int64_t{gridDim.y} * tokens_at_once) {
    cuda::std::array<double, tokens_at_once> sums{};
    for (int column = lane * block_columns; column < weights.columns;
         column += 32 * block_columns) {
      const typename Format::Block block =
          Format::read_block(weights.tile(row, column / tile_columns), row % tile_rows,
                             column % tile_columns / step_columns);
      const double scale = Format::whole_scale(block.scale, row_scale);
      const Input* x = static_cast<const Input*>(params.x) + first * params.x_stride + column;
      for (std::uint64_t codes : block.codes) {
#pragma unroll 1
        for (int i = 0; i < step_columns; ++i, ++x, codes >>= 4U) {
          const double weight = decode_e2m1(static_cast<std::uint32_t>(codes)) * scale;
#pragma unroll
          for (int token = 0; token < tokens_at_once; ++token) {
            if (first + token < params.tokens)
              sums[token] += static_cast<float>(x[token * params.x_stride]) * weight;
          }
        }
      }
    }
#pragma unroll
    for (int token = 0; token < tokens_at_once; ++token) {
      double sum = sums[token];
      for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0U, sum, apart);
      if (lane == 0 && first + token < params.tokens) {
        static_cast<std::uint16_t*>(params.y)[(first + token) * weights.rows + row] = round_pair(
            fmaf(static_cast<float>(sum), scale_bias.scale, scale_bias.bias), 0, params.y_type);
      }
    }
  }
}

template <class Format>
void launch(const TileParams& params, Stream stream) {
  const dim3 blocks(divide_up(params.weights.rows, warps),
                    std::min<std::size_t>(divide_up(params.tokens, tokens_at_once), 1024));
  const auto kernel =
      params.x_type == DType::f16 ? fma_kernel<Format, __half> : fma_kernel<Format, __nv_bfloat16>;
  kernel<<<blocks, 32 * warps, 0, stream>>>(params);
  check_cuda(cudaGetLastError(), "launching the fma kernel");
}

}  // namespace perclock::internal::fma_loop
