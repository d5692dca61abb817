#pragma once

// Ordering between grids (programmatic dependent launch), and between the blocks of one grid.

#include <cstdint>

namespace perclock::internal::ptx {

/// Until the kernel before this one has ended, and its writes are visible. Before that a thread may
/// only prefetch into L2, which never holds a stale line, or read what that kernel cannot write, as
/// in moe/grouped.hpp. Afterwards it must not use
/// `ld.global.nc`, which the compiler may move to before the wait.
__device__ inline void wait_for_previous_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// A dependent kernel may start once one thread of every block has called this, or has ended.
__device__ inline void launch_next_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// To L2, past this SM's L1.
__device__ inline void st_global_cg(float4* to, float4 value) {
  asm volatile("st.global.cg.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(value.x), "f"(value.y),
               "f"(value.z), "f"(value.w)
               : "memory");
}

// NOLINTNEXTLINE(readability-non-const-parameter): the PTX writes there
__device__ inline void st_release(std::uint64_t* to, std::uint64_t value) {
  asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

__device__ inline std::uint64_t ld_acquire(const std::uint64_t* from) {
  std::uint64_t value = 0;
  asm volatile("ld.acquire.gpu.global.b64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

}  // namespace perclock::internal::ptx
