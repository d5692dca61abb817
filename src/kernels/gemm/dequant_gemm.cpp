#include "kernels/gemm/dequant_gemm.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "kernels/gemm/epilogue.hpp"

namespace perclock::internal {

DequantPlan plan_dequant_gemm(int m, int n, int k, bool needs_epilogue, WorkspaceLayout& buffers) {
  constexpr std::size_t max_bytes = std::size_t{512} << 20U;
  const std::size_t weight_bytes = sizeof(std::uint16_t) * k;
  const std::size_t acc_bytes = needs_epilogue ? sizeof(float) * m : 0;
  const std::size_t chunks = divide_up((weight_bytes + acc_bytes) * n, max_bytes);
  const int rows = std::min(static_cast<int>(round_up(divide_up(n, chunks), 256)), n);
  return {rows,
          needs_epilogue,
          buffers.reserve(weight_bytes * rows),
          buffers.reserve(acc_bytes * rows),
          buffers.reserve(cublaslt_workspace_bytes),
          buffers.reserve(2 * sizeof(float))};
}

void run_dequant_gemm(const GemmParams<DequantizedWeights>& params, const DequantPlan& plan,
                      const DequantizeRows& dequantize, cublasLtHandle_t cublaslt_handle,
                      std::byte* workspace, Stream stream) {
  const DequantizedWeights& all = params.weights;
  auto* const acc = reinterpret_cast<float*>(workspace + plan.acc);
  float* alpha_beta = nullptr;
  if (!plan.needs_epilogue && params.column_scales != nullptr) {  // equal, but on the GPU
    alpha_beta = reinterpret_cast<float*>(workspace + plan.alpha_beta);
    launch_alpha_beta(params.column_scales, nullptr, all.divisor(), alpha_beta, stream);
  }
  for (int row = 0; row < all.rows; row += plan.rows) {
    const int rows = std::min(plan.rows, all.rows - row);
    dequantize(row, rows, workspace + plan.weights);
    DenseGemmParams dense{.type = params.x_type,
                          .y_type = DType::f32,
                          .m = params.tokens,
                          .n = rows,
                          .k = all.columns,
                          .x = params.x,
                          .x_stride = params.x_stride,
                          .weights = workspace + plan.weights,
                          .y = acc,
                          .y_stride = rows,
                          .workspace = workspace + plan.cublaslt_workspace};
    if (!plan.needs_epilogue) {
      dense.alpha = params.global_scale * all.divisor();
      dense.alpha_beta = alpha_beta;
      dense.y_type = params.y_type;
      dense.y = static_cast<std::uint16_t*>(params.y) + row;
      dense.y_stride = all.rows;
    }
    launch_dense(cublaslt_handle, dense, stream);
    if (plan.needs_epilogue) launch_epilogue(params, acc, row, rows, stream);
  }
}

}  // namespace perclock::internal
