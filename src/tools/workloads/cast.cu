#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/array>

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "tools/workloads/cast.hpp"

namespace perclock::internal {
namespace {

constexpr unsigned threads = 256;

__global__ __launch_bounds__(threads) void cast_kernel(const uint4* __restrict__ from,
                                                       uint4* __restrict__ to, std::size_t words) {
  const std::size_t index = std::size_t{blockIdx.x} * threads + threadIdx.x;
  if (index >= words) return;
  const auto given = cuda::std::bit_cast<cuda::std::array<__nv_bfloat162_raw, 4>>(from[index]);
  cuda::std::array<__half2_raw, 4> cast;
  for (std::size_t i = 0; i < cast.size(); ++i)
    cast[i] = __float22half2_rn(__bfloat1622float2(given[i]));
  to[index] = cuda::std::bit_cast<uint4>(cast);
}

}  // namespace

void launch_bf16_to_f16(Stream stream, const void* from, void* to, std::size_t elements) {
  const std::size_t words = elements * sizeof(__half) / sizeof(uint4);
  cast_kernel<<<divide_up(words, threads), threads, 0, stream>>>(static_cast<const uint4*>(from),
                                                                 static_cast<uint4*>(to), words);
  check_cuda(cudaGetLastError(), "casting to FP16");
}

}  // namespace perclock::internal
