#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/ptx/loads.cuh"

namespace perclock::internal::ptx {

/// acc (16×8) += a (16×16) × b (16×8), by one warp, in PTX's fragment layout.
template <class Input>
__device__ void mma(cuda::std::array<float, 4>& acc, const Words<4>& a, const Words<2>& b) {
#define PERCLOCK_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  // NOLINTNEXTLINE(bugprone-branch-clone): their PTX differs
  if constexpr (std::is_same_v<Input, __half>) {
    PERCLOCK_MMA("f16");
  } else {
    PERCLOCK_MMA("bf16");
  }
#undef PERCLOCK_MMA
}

/// Transposes an 8×8 matrix of 16-bit elements, of which each lane holds two of a row.
__device__ inline std::uint32_t movmatrix_trans(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

}  // namespace perclock::internal::ptx
