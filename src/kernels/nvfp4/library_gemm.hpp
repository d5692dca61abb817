#pragma once

// The products that cuBLASLt computes. Each takes its heuristics' first algorithm.

#include "kernels/nvfp4/native.hpp"
#include "runtime/cublaslt.hpp"

namespace perclock::internal {

/// y = factor × x · weightsᵀ. Strides are in elements.
struct DenseProduct {
  DType type = DType::bf16;    ///< of both inputs
  DType y_type = DType::bf16;  ///< that, or f32
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  const void* x = nullptr;
  std::int64_t x_stride = 0;
  const void* weights = nullptr;
  float factor = 1;
  void* y = nullptr;
  std::int64_t y_stride = 0;
  void* workspace = nullptr;  ///< of library_workspace_bytes
};

void launch_dense(cublasLtHandle_t handle, const DenseProduct& product, Stream stream);
void launch_block_scaled(cublasLtHandle_t handle, const NativeProduct& product, Stream stream);

}  // namespace perclock::internal
