#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/lossless/ablation.hpp"
#include "kernels/lossless/weights.hpp"

namespace perclock::internal::lossless {

/// More need coded weights, and K and the stride of x to be multiples of 8.
inline constexpr int few_tokens = 16;

/// How many warps of a block split K. `resident_warps` is an SM's register-limited occupancy.
int plan_warps(int panels, int k_tiles, int sms, int resident_warps);

/// An ablation needs coded weights, and up to 8 tokens of bf16 with K a multiple of 8.
void launch_fused(const GemmParams<Weights>& params, int sms, Ablation ablation, Stream stream);

}  // namespace perclock::internal::lossless
