#pragma once

// What the parts of the wgmma kernel share: a block's shared memory, and its accumulators.

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm90_wgmma.hpp"
#include "kernels/ptx/loads.cuh"
#include "kernels/ptx/tma.cuh"

namespace perclock::internal::wgmma_loop {

using namespace packed;
using cuda::std::array;
using ptx::Words;

constexpr int box_columns = WgmmaPlan::box_columns;

template <int Tokens>
constexpr int box_bytes = Tokens * box_columns * 2;

// A stage of the pipeline, and the phase parity of its mbarriers.
struct PipelineState {
  int stage = 0;
  std::uint32_t parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1U;
  }
};

// Named barriers.
constexpr int mbarriers_ready = 0;
constexpr int mainloop_done = 1;

// The start of a block's shared memory.
struct SharedHeader {
  array<std::uint64_t, WgmmaPlan::max_stages> full;
  array<std::uint64_t, WgmmaPlan::max_stages> empty;
  std::uint64_t reduce_barrier;  // the other blocks' partial sums can be read
  std::uint64_t sent;            // this block's are in the workspace
  std::uint64_t spare;           // takes the arrivals that would otherwise need a test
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
  __device__ std::uint32_t spare() const { return smem + offsetof(SharedHeader, spare); }
  __device__ int stage_offset(int i) const {
    return WgmmaPlan::header_bytes + i * plan.stage_bytes();
  }

  // Waits until that stage is free, and returns its address. It is full after that many bytes.
  __device__ std::uint32_t begin_filling(const PipelineState& state, int bytes) const {
    ptx::mbarrier_wait(empty(state.stage), state.parity ^ 1U);  // passes in the first round
    ptx::mbarrier_arrive_expect_tx(full(state.stage), bytes);
    return smem + stage_offset(state.stage);
  }
};

template <int Tokens>
using Accumulators = array<float, Tokens / 2>;

template <int Tokens>
__device__ AccFrag fragment_of(const Accumulators<Tokens>& acc, int b_frag) {
  return {acc[4 * b_frag], acc[4 * b_frag + 1], acc[4 * b_frag + 2], acc[4 * b_frag + 3]};
}

// Of this lane's part, among accumulators that are laid out as [warp][fragment][lane].
template <int Tokens>
__device__ int fragment_offset(int warp, int b_frag) {
  return (warp * (Tokens / 8) + b_frag) * WgmmaPlan::fragment_bytes +
         static_cast<int>(threadIdx.x % 32 * sizeof(AccFrag));
}

template <int Tokens>
__device__ void add_fragment(Accumulators<Tokens>& acc, int b_frag, std::uint32_t address) {
  const auto part = cuda::std::bit_cast<AccFrag>(ptx::ld_shared_v4(address));
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[4 * b_frag + i] += part[i];
}

}  // namespace perclock::internal::wgmma_loop
