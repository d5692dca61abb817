#pragma once

// What the parts of the wgmma kernel share: a block's shared memory, and its accumulators.

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm90_wgmma.hpp"

namespace perclock::internal::wgmma_loop {

using cuda::std::array;

// Named barriers.
constexpr int mbarriers_ready = 0;
constexpr int mainloop_done = 1;

// The start of a block's shared memory.
struct SharedHeader {
  array<std::uint64_t, WgmmaPlan::max_stages> full;
  array<std::uint64_t, WgmmaPlan::max_stages> empty;
  std::uint64_t reduce_barrier;  // the other blocks' partial sums have arrived
  std::uint64_t sent;            // this block's are in the workspace
};
static_assert(sizeof(SharedHeader) <= WgmmaPlan::header_bytes &&
              WgmmaPlan::header_bytes % 1024 == 0);

// A block's shared-memory addresses.
struct Cta {
  WgmmaPlan plan;
  std::uint32_t smem;

  __device__ std::uint32_t full(int i) const {
    return smem + int{offsetof(SharedHeader, full)} + 8 * i;
  }
  __device__ std::uint32_t empty(int i) const {
    return smem + int{offsetof(SharedHeader, empty)} + 8 * i;
  }
  __device__ std::uint32_t reduce_barrier() const {
    return smem + offsetof(SharedHeader, reduce_barrier);
  }
  __device__ std::uint32_t sent() const { return smem + offsetof(SharedHeader, sent); }
  __device__ int stage_offset(int i) const {
    return WgmmaPlan::header_bytes + i * plan.stage_bytes();
  }
};

template <int Tokens>
using Accumulators = array<float, Tokens / 2>;

template <int Tokens>
__device__ AccFrag fragment_of(const Accumulators<Tokens>& acc, int b_frag) {
  return {acc[4 * b_frag], acc[4 * b_frag + 1], acc[4 * b_frag + 2], acc[4 * b_frag + 3]};
}

}  // namespace perclock::internal::wgmma_loop
