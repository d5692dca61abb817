#pragma once

#include "kernels/lossless/weights.hpp"

namespace perclock::internal::lossless {

/// Writes the weights, row-major, to memory that is aligned to 16 bytes: in their own type, or E4M3
/// as bf16 or f16. It neither allocates nor synchronizes.
void launch_unpack(const Weights& weights, DType type, void* out, Stream stream);

}  // namespace perclock::internal::lossless
