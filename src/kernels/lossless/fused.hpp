#pragma once

#include "kernels/gemm/product.hpp"
#include "kernels/lossless/knockout.hpp"
#include "kernels/lossless/weights.hpp"

namespace perclock::internal::lossless {

inline constexpr int most_fused_tokens = 16;

/// How many warps share K in each block, given how many the registers allow an SM.
int plan_warps(int panels, int depth, int sms, int resident_warps);

/// A knockout needs coded weights, and up to 8 tokens of bf16 with K a multiple of 8.
void launch_fused(const ProductOf<Weights>& product, int sms, Knockout without, Stream stream);

}  // namespace perclock::internal::lossless
