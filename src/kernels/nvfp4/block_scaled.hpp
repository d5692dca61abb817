#pragma once

#include "kernels/linear/library_gemm.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {

/// cuBLASLt's NVFP4 GEMM.
void launch_block_scaled(cublasLtHandle_t handle, const NativeProduct& product, Stream stream);

}  // namespace perclock::internal
