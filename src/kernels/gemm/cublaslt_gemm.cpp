// cuBLAS is column-major, so this asks for yᵀ = weights · xᵀ.

#include "kernels/gemm/cublaslt_gemm.hpp"

#include "base/cuda/context.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

std::shared_ptr<cublasLtContext> shared_cublas_handle() {
  return once_per_context(
      []() -> std::shared_ptr<cublasLtContext> { return create_cublas_handle(); });
}

CublasOwned<cublasLtMatmulDesc_t> describe_linear() {
  auto operation = describe_matmul(CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  return operation;
}

void launch_cublaslt_gemm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                          const float* alpha, const float* beta, const CublasLtMatrix& weights,
                          const CublasLtMatrix& x, const CublasLtMatrix& y, void* workspace,
                          Stream stream) {
  const auto ranked =
      rank_algorithms(handle, operation, weights.layout.get(), x.layout.get(), y.layout.get(),
                      {.workspace_bytes = cublaslt_workspace_bytes,
                       .alignment = 16,
                       .reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                      1);
  if (ranked.empty()) throw DeviceError("cuBLASLt has no algorithm for this GEMM");
  void* const out = const_cast<void*>(y.data);
  check_cublas(cublaslt().cublasLtMatmul(handle, operation, alpha, weights.data,
                                         weights.layout.get(), x.data, x.layout.get(), beta, out,
                                         y.layout.get(), out, y.layout.get(), ranked.data(),
                                         workspace, cublaslt_workspace_bytes, stream),
               "launching a GEMM");
}

void launch_dense(cublasLtHandle_t handle, const DenseGemmParams& params, Stream stream) {
  const cudaDataType_t type = cuda_type(params.type);
  constexpr float zero = 0;
  const auto operation = describe_linear();
  const bool on_gpu = params.alpha_beta != nullptr;
  if (on_gpu)
    set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  launch_cublaslt_gemm(
      handle, operation.get(), on_gpu ? params.alpha_beta : &params.alpha,
      on_gpu ? params.alpha_beta + 1 : &zero,
      {params.weights, describe_matrix(type, params.k, params.n, params.k)},
      {params.x, describe_matrix(type, params.k, params.m, params.x_stride)},
      {params.y, describe_matrix(cuda_type(params.y_type), params.n, params.m, params.y_stride)},
      params.workspace, stream);
}

}  // namespace perclock::internal
