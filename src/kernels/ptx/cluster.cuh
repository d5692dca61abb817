#pragma once

// How warps wait for each other, and how the blocks of a cluster (sm_90 and newer) exchange data.
// Whole warps call each half of a barrier.

#include <cstdint>
#include <cuda/std/array>

namespace perclock::internal::ptx {

/// At one of a block's 16 barriers, which all its threads reach.
__device__ inline void block_arrive(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(blockDim.x) : "memory");
}

__device__ inline void block_arrive_and_wait(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(blockDim.x) : "memory");
}

/// Publishes no write but that of `publish_barriers`.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

/// Starts to write at that address in the shared memory of the block of that rank. The 16 bytes
/// count toward that block's own barrier.
__device__ inline void send(std::uint32_t rank, std::uint32_t address,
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
