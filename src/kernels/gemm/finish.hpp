#pragma once

// What a library's GEMM cannot do itself. It neither allocates nor waits.

#include "kernels/gemm/product.hpp"

namespace perclock::internal {

/// Scales FP32 sums of tokens × `columns`, adds the bias, and writes them to y from that column on.
void launch_finish(const ProductOf<Expanded>& product, const float* sums, int first_column,
                   int columns, Stream stream);

/// Writes a GEMM's alpha and beta: *a × *b × constant, and 0. `b` may be null.
void launch_factors(const float* a, const float* b, float constant, float* out, Stream stream);

}  // namespace perclock::internal
