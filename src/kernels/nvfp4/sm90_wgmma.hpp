#pragma once

#include <algorithm>
#include <array>

#include "kernels/nvfp4/product.hpp"

namespace perclock::internal {

/// A block takes `tokens` of x, and a panel of the weights for each of its warpgroups. A cluster of
/// `split` blocks shares K. Each stage of its ring holds one slab of each panel, and their tokens.
struct WgmmaPlan {
  static constexpr std::array token_counts{8, 16, 32, 64, 128, 256};
  static constexpr int most_split = 8;
  static constexpr int most_stages = 8;
  static constexpr int header_bytes = 3072;  ///< of shared memory, for barriers and the finish
  static constexpr int fragment_bytes = 16 * 8 * 4;

  int tokens = 8;
  int panels = 1;
  int split = 1;
  int stages = 2;

  /// As many as leave each thread the registers for its sums, and for two batches of fragments.
  __host__ __device__ static constexpr int most_panels(int tokens) {
    if (tokens <= 32) return 5;
    if (tokens == 64) return 4;
    return tokens == 128 ? 3 : 2;
  }

  /// Few sums get room of their own, so a block need not ask whether it may send them. Else they
  /// take the place of the stages.
  __host__ __device__ static constexpr bool has_own_inbox(int tokens) { return tokens <= 32; }

  __host__ __device__ int threads() const { return 32 * (packed::slab_tiles * panels + 1); }
  __host__ __device__ int fragments() const { return packed::slab_tiles * panels * tokens / 8; }

  /// Tokens must start at a multiple of 1024.
  __host__ __device__ int stage_bytes() const {
    return tokens * packed::tile_columns * 2 + (panels * packed::slab_bytes + 1023) / 1024 * 1024;
  }

  int shared_bytes() const {
    const int ring = stages * stage_bytes();
    const int inbox = split == 1 ? 0 : (fragments() + split - 1) / split * split * fragment_bytes;
    return header_bytes + (has_own_inbox(tokens) ? ring + inbox : std::max(ring, inbox));
  }
};

/// What a Hopper card can hold of this kernel.
struct WgmmaCapacity {
  static constexpr int most_blocks_per_sm = 4;

  int sms = 0;
  int shared_bytes_per_sm = 0;
  std::array<int, WgmmaPlan::token_counts.size()> registers{};

  /// By blocks on an SM and by split, both from 1. A cluster cannot straddle two groups of SMs, so
  /// some SMs are left over, and how many differs from chip to chip.
  std::array<std::array<int, WgmmaPlan::most_split>, most_blocks_per_sm> clusters{};

  /// The most that each of so many blocks can have. The system keeps 1 KiB of a block's share.
  int shared_bytes(int blocks_per_sm) const { return shared_bytes_per_sm / blocks_per_sm - 1024; }
};

/// Readies the kernels on the current GPU, which is an sm_90.
WgmmaCapacity load_wgmma_kernels();

void launch_wgmma(const Product& product, const WgmmaPlan& plan, Stream stream);

}  // namespace perclock::internal
