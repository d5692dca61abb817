#pragma once

// What a library's GEMM cannot do itself. It neither allocates nor waits.

#include "kernels/linear/product.hpp"

namespace perclock::internal {

/// Scales FP32 sums of tokens × `columns`, adds the bias, and writes them to y from that column on.
void launch_finish(const ProductOf<Expanded>& product, const float* sums, int first_column,
                   int columns, Stream stream);

}  // namespace perclock::internal
