#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/lossless/ablation.hpp"
#include "kernels/lossless/weights.hpp"

namespace perclock::internal::lossless {

/// More need block scales; or coded weights, and K and the stride of x to be multiples of 8.
inline constexpr int few_tokens = 16;

/// An SM's, as limited by registers. With more B fragments, more warps' accumulators would exceed
/// 48 KiB.
__host__ __device__ constexpr int resident_warps(Kind kind, int b_frags,
                                                 bool scalar_loads = false) {
  if (scalar_loads) return 16;
  if (b_frags > 2) return 11;
  if (b_frags == 2) return kind == Kind::fp8_block ? 16 : 20;
  return kind == Kind::fp8 ? 32 : 24;
}

/// How many warps of a block split K.
int plan_warps(int panels, int k_tiles, int sms, int resident_warps);

/// An ablation needs coded weights, and up to 8 tokens of bf16 with K a multiple of 8.
void launch_fused(const GemmParams<Weights>& params, int sms, Ablation ablation, Stream stream);

}  // namespace perclock::internal::lossless
