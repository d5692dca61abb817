#pragma once

// GEMMs through cuBLASLt. Each uses the first algorithm that the heuristics return.

#include <memory>

#include "base/cuda/cublaslt.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// The size that cuBLASLt recommends, so that all its algorithms are available.
inline constexpr std::size_t cublaslt_workspace_bytes = std::size_t{32} << 20U;

/// One for all users of the current GPU. Throws DeviceError if there is no cuBLASLt.
std::shared_ptr<cublasLtContext> shared_cublas_handle();

/// y = alpha × x · weightsᵀ. Strides are in elements.
struct DenseGemmParams {
  DType type = DType::bf16;    ///< of both inputs
  DType y_type = DType::bf16;  ///< the same, or f32
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  const void* x = nullptr;
  std::int64_t x_stride = 0;
  const void* weights = nullptr;
  float alpha = 1;
  const float* alpha_beta = nullptr;  ///< if set, alpha and beta (zero) in device memory
  void* y = nullptr;
  std::int64_t y_stride = 0;
  void* workspace = nullptr;  ///< of cublaslt_workspace_bytes
};

void launch_dense(cublasLtHandle_t handle, const DenseGemmParams& params, Stream stream);

// The building blocks of `launch_dense`, for GEMMs of other types.
struct CublasLtMatrix {
  const void* data;
  CublasOwned<cublasLtMatrixLayout_t> layout;
};

CublasOwned<cublasLtMatmulDesc_t> describe_linear();
void launch_cublaslt_gemm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                          const float* alpha, const float* beta, const CublasLtMatrix& weights,
                          const CublasLtMatrix& x, const CublasLtMatrix& y, void* workspace,
                          Stream stream);

}  // namespace perclock::internal
