#pragma once

// Named barriers, cluster barriers and distributed shared memory (the last two need sm_90). All
// lanes of a warp must arrive or wait together.

#include <cstdint>
#include <cuda/std/array>

namespace perclock::internal::ptx {

/// `barrier` is one of the block's 16 named barriers.
__device__ inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline int cluster_rank() {
  int rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Relaxed: it orders no writes except those covered by `fence_mbarrier_init`.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

/// Stores 16 bytes asynchronously to the shared memory of the block with that cluster rank. They
/// count toward the tx-count of that block's mbarrier.
__device__ inline void st_async(std::uint32_t rank, std::uint32_t address,
                                const cuda::std::array<float, 4>& values, std::uint32_t barrier) {
  asm volatile(
      "{\n.reg .b32 to, barrier;\n"
      "mapa.shared::cluster.u32 to, %1, %0;\n"
      "mapa.shared::cluster.u32 barrier, %2, %0;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
      "[to], {%3, %4, %5, %6}, [barrier];\n}" ::"r"(rank),
      "r"(address), "r"(barrier), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

}  // namespace perclock::internal::ptx
