#pragma once

// The epilogue work that cuBLASLt cannot fuse. Nothing here allocates or synchronizes.

#include "kernels/gemm/params.hpp"

namespace perclock::internal {

/// Scales tokens × `columns` FP32 accumulators, adds the bias, and stores to y at `first_column`.
void launch_epilogue(const GemmParams<DequantizedWeights>& params, const float* acc,
                     int first_column, int columns, Stream stream);

/// Writes a GEMM's alpha and beta: *a × *b × constant, and 0. `b` may be null.
void launch_alpha_beta(const float* a, const float* b, float constant, float* out, Stream stream);

}  // namespace perclock::internal
