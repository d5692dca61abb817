#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/finish.hpp"

namespace perclock::internal {
namespace {

constexpr int threads = 256;
constexpr int tokens_each = 32;

// A thread keeps to one column, so it fetches one finish.
__global__ __launch_bounds__(threads) void finish_kernel(ProductOf<Expanded> product,
                                                         const float* sums, int first_column,
                                                         int columns) {
  const int column = static_cast<int>(blockIdx.x * threads + threadIdx.x);
  if (column >= columns) return;
  const ColumnFinish finish = fetch_finish(product, first_column + column);
  auto* const y = static_cast<std::uint16_t*>(product.y) + first_column + column;
  const std::int64_t first = std::int64_t{blockIdx.y} * tokens_each;
  cuda::std::array<float, tokens_each> own{};
#pragma unroll
  for (int i = 0; i < tokens_each; ++i) {
    if (first + i < product.tokens) own[i] = __ldg(sums + (first + i) * columns + column);
  }
#pragma unroll
  for (int i = 0; i < tokens_each; ++i) {
    if (first + i < product.tokens)
      y[(first + i) * product.weights.rows] =
          round_pair(fmaf(own[i], finish.scale, finish.bias), 0, product.y_type);
  }
}

__global__ void factors_kernel(const float* a, const float* b, float constant, float* out) {
  out[0] = *a * (b != nullptr ? *b : 1) * constant;
  out[1] = 0;
}

}  // namespace

void launch_factors(const float* a, const float* b, float constant, float* out, Stream stream) {
  factors_kernel<<<1, 1, 0, stream>>>(a, b, constant, out);
  check_cuda(cudaGetLastError(), "multiplying global scales");
}

void launch_finish(const ProductOf<Expanded>& product, const float* sums, int first_column,
                   int columns, Stream stream) {
  const dim3 blocks(divide_up(columns, threads), divide_up(product.tokens, tokens_each));
  finish_kernel<<<blocks, threads, 0, stream>>>(product, sums, first_column, columns);
  check_cuda(cudaGetLastError(), "scaling a product");
}

}  // namespace perclock::internal
