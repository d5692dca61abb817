#pragma once

// The products that cuBLASLt computes. Each takes its heuristics' first algorithm.

#include <memory>

#include "base/cuda/cublaslt.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// What cuBLASLt asks for, to have all its algorithms at hand.
inline constexpr std::size_t library_workspace_bytes = std::size_t{32} << 20U;

/// One for all users of the current GPU. Throws DeviceError if there is no cuBLASLt.
std::shared_ptr<cublasLtContext> shared_cublas_handle();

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
  const float* factors = nullptr;  ///< if set, the factor and then a zero, on the GPU
  void* y = nullptr;
  std::int64_t y_stride = 0;
  void* workspace = nullptr;  ///< of library_workspace_bytes
};

void launch_dense(cublasLtHandle_t handle, const DenseProduct& product, Stream stream);

// The steps of that, for products of other types.
struct LibraryMatrix {
  const void* data;
  CublasOwned<cublasLtMatrixLayout_t> layout;
};

CublasOwned<cublasLtMatmulDesc_t> describe_linear();
void launch_library_gemm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                         const float* alpha, const float* beta, const LibraryMatrix& weights,
                         const LibraryMatrix& x, const LibraryMatrix& y, void* workspace,
                         Stream stream);

}  // namespace perclock::internal
