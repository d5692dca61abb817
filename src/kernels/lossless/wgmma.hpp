#pragma once

#include "kernels/gemm/sm90_wgmma.hpp"

namespace perclock::internal::lossless {

/// For coded weights of that type. Its kernels take `GemmParams<Weights>`.
WgmmaFormat wgmma_format(DType type);

/// One of that format's kernels.
const void* wgmma_kernel(DType type, DType x_type, int tokens);

}  // namespace perclock::internal::lossless
