#pragma once

// The large-M path: dequantize the weights into the workspace, a chunk of rows at a time, and call
// cuBLASLt on each chunk.

#include <functional>

#include "kernels/gemm/cublaslt_gemm.hpp"
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/workspace.hpp"

namespace perclock::internal {

struct DequantPlan {
  int rows = 0;  ///< weight rows per chunk: all, or a multiple of 256
  bool needs_epilogue = false;

  // Offsets into the workspace.
  std::size_t weights = 0;
  std::size_t acc = 0;
  std::size_t cublaslt_workspace = 0;
  std::size_t alpha_beta = 0;
};

/// cuBLASLt takes only one global scale, and some of its kernels round before they add a bias. So
/// with more scales, a bias or mixed types, it writes FP32 and our epilogue kernel runs after it.
DequantPlan plan_dequant_gemm(int m, int n, int k, bool needs_epilogue, WorkspaceLayout& buffers);

/// Writes those rows of the weights, row-major, in the type of x.
using DequantizeRows = std::function<void(int first_row, int rows, void* out)>;

void run_dequant_gemm(const GemmParams<DequantizedWeights>& params, const DequantPlan& plan,
                      const DequantizeRows& dequantize, cublasLtHandle_t cublaslt_handle,
                      std::byte* workspace, Stream stream);

}  // namespace perclock::internal
