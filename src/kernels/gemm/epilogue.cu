#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/epilogue.hpp"

namespace perclock::internal {
namespace {

constexpr int threads = 256;
constexpr int tokens_per_thread = 32;

// A thread stays in one column, so it loads one scale and bias.
__global__ __launch_bounds__(threads) void epilogue_kernel(GemmParams<DequantizedWeights> params,
                                                           const float* acc, int first_column,
                                                           int columns) {
  const int column = static_cast<int>(blockIdx.x * threads + threadIdx.x);
  if (column >= columns) return;
  const ScaleBias scale_bias = load_scale_bias(params, first_column + column);
  auto* const y = static_cast<std::uint16_t*>(params.y) + first_column + column;
  const std::int64_t first = std::int64_t{blockIdx.y} * tokens_per_thread;
  cuda::std::array<float, tokens_per_thread> own{};
#pragma unroll
  for (int i = 0; i < tokens_per_thread; ++i) {
    if (first + i < params.tokens) own[i] = __ldg(acc + (first + i) * columns + column);
  }
#pragma unroll
  for (int i = 0; i < tokens_per_thread; ++i) {
    if (first + i < params.tokens)
      y[(first + i) * params.weights.rows] =
          round_pair(fmaf(own[i], scale_bias.scale, scale_bias.bias), 0, params.y_type);
  }
}

__global__ void alpha_beta_kernel(const float* a, const float* b, float constant, float* out) {
  out[0] = *a * (b != nullptr ? *b : 1) * constant;
  out[1] = 0;
}

}  // namespace

void launch_alpha_beta(const float* a, const float* b, float constant, float* out, Stream stream) {
  alpha_beta_kernel<<<1, 1, 0, stream>>>(a, b, constant, out);
  check_cuda(cudaGetLastError(), "multiplying global scales");
}

void launch_epilogue(const GemmParams<DequantizedWeights>& params, const float* acc,
                     int first_column, int columns, Stream stream) {
  const dim3 blocks(divide_up(columns, threads), divide_up(params.tokens, tokens_per_thread));
  epilogue_kernel<<<blocks, threads, 0, stream>>>(params, acc, first_column, columns);
  check_cuda(cudaGetLastError(), "launching the epilogue kernel");
}

}  // namespace perclock::internal
