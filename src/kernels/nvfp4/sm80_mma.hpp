#pragma once

#include "kernels/nvfp4/product.hpp"

namespace perclock::internal {

/// A block takes `rows` of the weights and `tokens` of x. Its warps share K between them.
struct MmaPlan {
  static constexpr int most_warps = 16;

  int tokens = 8;  ///< 8, 16 or 32
  int rows = 16;   ///< 32; or 16, with 8 tokens
  int warps = 8;

  /// What the registers allow an SM.
  __host__ __device__ static constexpr int resident_warps(int tokens) {
    return tokens == 8 ? 32 : 16;
  }
};

void launch_mma(const Product& product, const MmaPlan& plan, Stream stream);

}  // namespace perclock::internal
