#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {

void launch_block_scaled(cublasLtHandle_t handle, const NativeProduct& product, Stream stream) {
  const auto operation = describe_linear();
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
    set_attribute(operation.get(), mode, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.weights.scales);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.x.scales);
  const auto operand = [](const nvfp4::Quantized& matrix) {
    return LibraryMatrix{
        matrix.codes, describe_matrix(CUDA_R_4F_E2M1, matrix.columns, matrix.rows, matrix.columns)};
  };
  const std::int64_t n = product.weights.rows;
  launch_library_gemm(handle, operation.get(), product.factors, product.factors + 1,
                      operand(product.weights), operand(product.x),
                      {product.y, describe_matrix(cuda_type(product.y_type), n, product.x.rows, n)},
                      product.workspace, stream);
}

}  // namespace perclock::internal
