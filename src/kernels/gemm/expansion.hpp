#pragma once

// The way for many tokens: expand the weights into the workspace, a part at a time, and call
// cuBLASLt on each part.

#include <functional>

#include "kernels/gemm/library_gemm.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/gemm/workspace.hpp"

namespace perclock::internal {

struct Expansion {
  int rows = 0;  ///< of the weights, at a time: all, or a multiple of 256
  bool needs_finish = false;

  // Where these start in the workspace.
  std::size_t weights = 0;
  std::size_t sums = 0;
  std::size_t library = 0;
  std::size_t factors = 0;
};

/// cuBLASLt takes only one global scale, and some of its kernels round before they add a bias. So
/// with more scales, a bias or mixed types, it must write FP32 sums, which then `needs_finish`.
Expansion plan_expansion(int m, int n, int k, bool needs_finish, Room& room);

/// Writes those rows of the weights, row-major, in the type of x.
using Expand = std::function<void(int first_row, int rows, void* out)>;

void run_expanded(const ProductOf<Expanded>& product, const Expansion& plan, const Expand& expand,
                  cublasLtHandle_t library, std::byte* workspace, Stream stream);

}  // namespace perclock::internal
