#include "base/cuda/runtime.hpp"
#include "bench/workloads/spin/chain.hpp"

namespace perclock::internal {
namespace {

__global__ void chain_kernel(Chain chain, std::uint32_t* result) {
  std::uint32_t x = 0;
#pragma unroll 8
  for (std::uint32_t step = 0; step < chain.steps; ++step) {
    // Opaque, or the compiler could fold unrolled steps into one.
    asm volatile("mad.lo.u32 %0, %0, %1, %2;"
                 : "+r"(x)
                 : "r"(chain.multiplier), "r"(chain.increment));
  }
  *result = x;
}

}  // namespace

void launch_chain(Stream stream, const Chain& chain, std::uint32_t* result) {
  chain_kernel<<<1, 1, 0, stream>>>(chain, result);
  check_cuda(cudaGetLastError(), "launching spin");
}

}  // namespace perclock::internal
