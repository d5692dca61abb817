#pragma once

// Hopper's warpgroup MMA (sm_90a), with A in registers and B in shared memory.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/ptx/loads.cuh"

namespace perclock::internal::ptx {

/// Required before a wgmma reads registers that other instructions have written.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// A whole warpgroup gives its block all but `Count` registers a thread.
template <int Count>
__device__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A whole warpgroup waits until it has `Count` registers a thread.
template <int Count>
__device__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Keeps the compiler from moving a use of the accumulators across a fence or a wait.
template <std::size_t Count>
__device__ void fence_accumulators(cuda::std::array<float, Count>& acc) {
#pragma unroll
  for (float& value : acc) asm volatile("" : "+f"(value)::"memory");
}

/// The matrix descriptor of K-major rows in the 128-byte swizzle, at a 1024-byte-aligned address.
__device__ inline std::uint64_t make_smem_descriptor(std::uint32_t address) {
  constexpr std::uint64_t eight_rows_apart = std::uint64_t{8 * 128 / 16} << 32U;
  constexpr std::uint64_t swizzle_128 = std::uint64_t{1} << 62U;
  return swizzle_128 | eight_rows_apart | (address & 0x3FFFFU) >> 4U;
}

__device__ inline std::uint64_t advance_descriptor(std::uint64_t descriptor, int bytes) {
  return descriptor + bytes / 16;
}

// An asm statement must list every operand: the accumulators, then A and B.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PERCLOCK_ACC_4(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3])
#define PERCLOCK_ACC_8(i) PERCLOCK_ACC_4(i), PERCLOCK_ACC_4(i + 4)
#define PERCLOCK_ACC_16(i) PERCLOCK_ACC_8(i), PERCLOCK_ACC_8(i + 8)
#define PERCLOCK_ACC_24(i) PERCLOCK_ACC_16(i), PERCLOCK_ACC_8(i + 16)
#define PERCLOCK_ACC_32(i) PERCLOCK_ACC_16(i), PERCLOCK_ACC_16(i + 16)
#define PERCLOCK_ACC_48(i) PERCLOCK_ACC_32(i), PERCLOCK_ACC_16(i + 32)
#define PERCLOCK_ACC_56(i) PERCLOCK_ACC_48(i), PERCLOCK_ACC_8(i + 48)
#define PERCLOCK_ACC_64(i) PERCLOCK_ACC_32(i), PERCLOCK_ACC_32(i + 32)
#define PERCLOCK_ACC_72(i) PERCLOCK_ACC_64(i), PERCLOCK_ACC_8(i + 64)
#define PERCLOCK_ACC_80(i) PERCLOCK_ACC_64(i), PERCLOCK_ACC_16(i + 64)
#define PERCLOCK_ACC_96(i) PERCLOCK_ACC_64(i), PERCLOCK_ACC_32(i + 64)
#define PERCLOCK_ACC_112(i) PERCLOCK_ACC_96(i), PERCLOCK_ACC_16(i + 96)
#define PERCLOCK_ACC_128(i) PERCLOCK_ACC_64(i), PERCLOCK_ACC_64(i + 64)
#define PERCLOCK_NAMES_4 "%0, %1, %2, %3"
#define PERCLOCK_NAMES_8 \
  PERCLOCK_NAMES_4       \
  ", %4, %5, %6, %7"
#define PERCLOCK_NAMES_16 \
  PERCLOCK_NAMES_8        \
  ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PERCLOCK_NAMES_24 PERCLOCK_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define PERCLOCK_NAMES_32 PERCLOCK_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define PERCLOCK_NAMES_48 \
  PERCLOCK_NAMES_32       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define PERCLOCK_NAMES_56 PERCLOCK_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define PERCLOCK_NAMES_64 PERCLOCK_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define PERCLOCK_NAMES_72 PERCLOCK_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define PERCLOCK_NAMES_80 PERCLOCK_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define PERCLOCK_NAMES_96 \
  PERCLOCK_NAMES_80       \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define PERCLOCK_NAMES_112                                                                   \
  PERCLOCK_NAMES_96                                                                          \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111"
#define PERCLOCK_NAMES_128                                                                 \
  PERCLOCK_NAMES_112                                                                       \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define PERCLOCK_WGMMA_OF(type, n, count, inputs)                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" PERCLOCK_NAMES_##count "}, " inputs ", 1, 1, 1, 0;"        \
               : PERCLOCK_ACC_##count(0)                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define PERCLOCK_WGMMA(n, count, inputs)                                                           \
  template <class Input>                                                                           \
  __device__ void wgmma(cuda::std::array<float, count>& acc, const Words<4>& a, std::uint64_t b) { \
    if constexpr (std::is_same_v<Input, __half>) {                                                 \
      PERCLOCK_WGMMA_OF("f16", n, count, inputs);                                                  \
    } else {                                                                                       \
      PERCLOCK_WGMMA_OF("bf16", n, count, inputs);                                                 \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Each issues acc (64×n) += a (64×16) × b (16×n).
// NOLINTBEGIN(bugprone-branch-clone): their PTX differs
PERCLOCK_WGMMA(8, 4, "{%4, %5, %6, %7}, %8")
PERCLOCK_WGMMA(16, 8, "{%8, %9, %10, %11}, %12")
PERCLOCK_WGMMA(32, 16, "{%16, %17, %18, %19}, %20")
PERCLOCK_WGMMA(48, 24, "{%24, %25, %26, %27}, %28")
PERCLOCK_WGMMA(64, 32, "{%32, %33, %34, %35}, %36")
PERCLOCK_WGMMA(96, 48, "{%48, %49, %50, %51}, %52")
PERCLOCK_WGMMA(112, 56, "{%56, %57, %58, %59}, %60")
PERCLOCK_WGMMA(128, 64, "{%64, %65, %66, %67}, %68")
PERCLOCK_WGMMA(144, 72, "{%72, %73, %74, %75}, %76")
PERCLOCK_WGMMA(160, 80, "{%80, %81, %82, %83}, %84")
PERCLOCK_WGMMA(192, 96, "{%96, %97, %98, %99}, %100")
PERCLOCK_WGMMA(224, 112, "{%112, %113, %114, %115}, %116")
PERCLOCK_WGMMA(256, 128, "{%128, %129, %130, %131}, %132")
// NOLINTEND(bugprone-branch-clone)

}  // namespace perclock::internal::ptx
