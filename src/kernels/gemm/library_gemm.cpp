// cuBLAS is column-major, so this asks for yᵀ = weights · xᵀ.

#include "kernels/gemm/library_gemm.hpp"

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

void launch_library_gemm(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                         const float* alpha, const float* beta, const LibraryMatrix& weights,
                         const LibraryMatrix& x, const LibraryMatrix& y, void* workspace,
                         Stream stream) {
  const auto ranked =
      rank_algorithms(handle, operation, weights.layout.get(), x.layout.get(), y.layout.get(),
                      {.workspace_bytes = library_workspace_bytes,
                       .alignment = 16,
                       .reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                      1);
  if (ranked.empty()) throw DeviceError("cuBLASLt has no algorithm for this product");
  void* const out = const_cast<void*>(y.data);
  check_cublas(cublaslt().cublasLtMatmul(handle, operation, alpha, weights.data,
                                         weights.layout.get(), x.data, x.layout.get(), beta, out,
                                         y.layout.get(), out, y.layout.get(), ranked.data(),
                                         workspace, library_workspace_bytes, stream),
               "launching a GEMM");
}

void launch_dense(cublasLtHandle_t handle, const DenseProduct& product, Stream stream) {
  const cudaDataType_t type = cuda_type(product.type);
  constexpr float zero = 0;
  const auto operation = describe_linear();
  const bool on_gpu = product.factors != nullptr;
  if (on_gpu)
    set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  launch_library_gemm(handle, operation.get(), on_gpu ? product.factors : &product.factor,
                      on_gpu ? product.factors + 1 : &zero,
                      {product.weights, describe_matrix(type, product.k, product.n, product.k)},
                      {product.x, describe_matrix(type, product.k, product.m, product.x_stride)},
                      {product.y, describe_matrix(cuda_type(product.y_type), product.n, product.m,
                                                  product.y_stride)},
                      product.workspace, stream);
}

}  // namespace perclock::internal
