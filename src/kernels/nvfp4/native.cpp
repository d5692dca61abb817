#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {

void launch_block_scaled(cublasLtHandle_t handle, const NativeGemmParams& params, Stream stream) {
  const auto operation = describe_linear();
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
    set_attribute(operation.get(), mode, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, params.weights.scales);
  set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, params.x.scales);
  const auto operand = [](const nvfp4::Quantized& matrix) {
    return CublasLtMatrix{
        matrix.codes, describe_matrix(CUDA_R_4F_E2M1, matrix.columns, matrix.rows, matrix.columns)};
  };
  const std::int64_t n = params.weights.rows;
  launch_cublaslt_gemm(handle, operation.get(), params.alpha_beta, params.alpha_beta + 1,
                       operand(params.weights), operand(params.x),
                       {params.y, describe_matrix(cuda_type(params.y_type), n, params.x.rows, n)},
                       params.workspace, stream);
}

}  // namespace perclock::internal
