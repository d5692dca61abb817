#pragma once

// GEMMs on Blackwell's FP4 tensor cores. None has yet been run by us: see self_check.hpp.

#include <cstddef>
#include <functional>

#include "kernels/gemm/library_gemm.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

inline constexpr int native_n_multiple = 8;
inline constexpr int native_k_multiple = 32;

/// y = factors[0] × x · weightsᵀ + bias. Scales lie in 128×4 tiles, and have no sign.
struct NativeProduct {
  nvfp4::Quantized x;
  nvfp4::Quantized weights;
  const float* factors = nullptr;  ///< on the GPU, and followed by a zero
  const void* bias = nullptr;      ///< may be null, and always is for cuBLASLt
  void* y = nullptr;
  DType y_type = DType::bf16;
  void* workspace = nullptr;  ///< of library_workspace_bytes
};

using NativeLaunch = std::function<void(const NativeProduct&, Stream)>;

// Each writes BF16. They exist only in a build with PERCLOCK_SM120.
void launch_sm120_pingpong(const NativeProduct& product, Stream stream);
void launch_sm120_cooperative(const NativeProduct& product, Stream stream);
void launch_sm120_wide(const NativeProduct& product, Stream stream);

/// cuBLASLt's NVFP4 GEMM.
void launch_block_scaled(cublasLtHandle_t handle, const NativeProduct& product, Stream stream);

}  // namespace perclock::internal
