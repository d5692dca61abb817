#pragma once

#include "kernels/gemm/tiles.hpp"

namespace perclock::internal {

/// A block takes `rows` of the weights and `tokens` of x. Its warps split K.
struct MmaPlan {
  int tokens = 8;  ///< 8, 16 or 32
  int rows = 16;   ///< 32; or 16, with 8 tokens
  int warps = 8;

  /// Warps per SM, as limited by registers.
  __host__ __device__ static constexpr int resident_warps(int tokens) {
    if (tokens == 8) return 32;
    return tokens == 16 ? 16 : 12;
  }
  __host__ __device__ static constexpr int max_warps(int tokens) { return tokens <= 16 ? 16 : 12; }
};

void launch_mma(const TileFormat& format, const TileParams& params, const MmaPlan& plan,
                Stream stream);

}  // namespace perclock::internal
