// cuBLAS is column-major, so this asks for yᵀ = weights · xᵀ.

#include "kernels/nvfp4/library_gemm.hpp"

namespace perclock::internal {
namespace {

struct Operand {
  const void* data;
  CublasOwned<cublasLtMatrixLayout_t> layout;
};

cudaDataType_t cuda_type(DType type) {
  if (type == DType::f32) return CUDA_R_32F;
  return type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

CublasOwned<cublasLtMatmulDesc_t> describe_linear() {
  auto operation = describe_matmul(CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  return operation;
}

void multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const float* alpha,
              const float* beta, const Operand& weights, const Operand& x, const Operand& y,
              void* workspace, Stream stream) {
  const auto ranked =
      rank_algorithms(handle, operation, weights.layout.get(), x.layout.get(), y.layout.get(),
                      {.workspace_bytes = library_workspace_bytes,
                       .alignment = 16,
                       .reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                      1);
  if (ranked.empty())
    throw DeviceError("cuBLASLt has no algorithm for this product; choose another variant");
  void* const out = const_cast<void*>(y.data);
  check_cublas(cublaslt().cublasLtMatmul(handle, operation, alpha, weights.data,
                                         weights.layout.get(), x.data, x.layout.get(), beta, out,
                                         y.layout.get(), out, y.layout.get(), ranked.data(),
                                         workspace, library_workspace_bytes, stream),
               "launching a GEMM");
}

}  // namespace

void launch_dense(cublasLtHandle_t handle, const DenseProduct& product, Stream stream) {
  const cudaDataType_t type = cuda_type(product.type);
  constexpr float zero = 0;
  multiply(handle, describe_linear().get(), &product.factor, &zero,
           {product.weights, describe_matrix(type, product.k, product.n, product.k)},
           {product.x, describe_matrix(type, product.k, product.m, product.x_stride)},
           {product.y,
            describe_matrix(cuda_type(product.y_type), product.n, product.m, product.y_stride)},
           product.workspace, stream);
}

void launch_block_scaled(cublasLtHandle_t handle, const NativeProduct& product, Stream stream) {
  const auto operation = describe_linear();
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
    set_attribute(operation.get(), mode, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.weights.scales);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.x.scales);
  const auto operand = [](const nvfp4::Quantized& matrix) {
    return Operand{matrix.codes,
                   describe_matrix(CUDA_R_4F_E2M1, matrix.columns, matrix.rows, matrix.columns)};
  };
  const std::int64_t n = product.weights.rows;
  multiply(handle, operation.get(), product.factors, product.factors + 1, operand(product.weights),
           operand(product.x),
           {product.y, describe_matrix(cuda_type(product.y_type), n, product.x.rows, n)},
           product.workspace, stream);
}

}  // namespace perclock::internal
