#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/ptx/loads.cuh"

namespace perclock::internal::ptx {

/// sums (16×8) += a (16×16) × b (16×8), by one warp, in PTX's layout of fragments.
template <class Input>
__device__ void mma(cuda::std::array<float, 4>& sums, const Words<4>& a, const Words<2>& b) {
#define PERCLOCK_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<Input, __half>) {
    PERCLOCK_MMA("f16");
  } else {
    PERCLOCK_MMA("bf16");
  }
#undef PERCLOCK_MMA
}

}  // namespace perclock::internal::ptx
