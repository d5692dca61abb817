#pragma once

// GEMMs on Blackwell's FP4 tensor cores. We have never run them: see device_caps.hpp's self-check.

#include <cstddef>
#include <functional>

#include "kernels/gemm/cublaslt_gemm.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

inline constexpr int native_n_multiple = 8;
inline constexpr int native_k_multiple = 32;

/// y = alpha × x · weightsᵀ + bias. Scales are unsigned, and swizzled in 128×4 tiles.
struct NativeGemmParams {
  nvfp4::Quantized x;
  nvfp4::Quantized weights;
  const float* alpha_beta = nullptr;  ///< in device memory; beta is zero
  const void* bias = nullptr;         ///< may be null, and always is for cuBLASLt
  void* y = nullptr;
  DType y_type = DType::bf16;
  void* workspace = nullptr;  ///< of cublaslt_workspace_bytes
};

using NativeLaunch = std::function<void(const NativeGemmParams&, Stream)>;

// Each writes BF16. They exist only in a build with PERCLOCK_SM120.
void launch_sm120_pingpong(const NativeGemmParams& params, Stream stream);
void launch_sm120_cooperative(const NativeGemmParams& params, Stream stream);
void launch_sm120_wide(const NativeGemmParams& params, Stream stream);

/// cuBLASLt's NVFP4 GEMM.
void launch_block_scaled(cublasLtHandle_t handle, const NativeGemmParams& params, Stream stream);

}  // namespace perclock::internal
