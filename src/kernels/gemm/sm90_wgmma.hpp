#pragma once

#include <algorithm>
#include <array>

#include "kernels/gemm/tiles.hpp"

namespace perclock::internal {

/// A block takes `tokens` of x, and one weight panel per consumer warpgroup. A cluster of `split`
/// blocks splits K. A pipeline stage holds one slab of each panel, and the matching k-tile of x.
struct WgmmaPlan {
  static constexpr std::array token_counts{8, 16, 32, 64, 128, 256};
  static constexpr int max_split = 8;
  static constexpr int max_stages = 8;
  static constexpr int header_bytes = 3072;  ///< shared memory for mbarriers, scales and biases
  static constexpr int fragment_bytes = 16 * 8 * 4;
  static constexpr int box_columns =
      packed::half_steps * packed::step_columns;  ///< TMA's widest swizzle

  int tokens = 8;
  int panels = 1;
  int split = 1;
  int stages = 2;
  int tile_bytes = 0;  ///< of the weight format

  /// Limited by registers: a thread needs its accumulators and two batches of A fragments.
  __host__ __device__ static constexpr int max_panels(int tokens) {
    if (tokens <= 32) return 5;
    if (tokens == 64) return 4;
    return tokens == 128 ? 3 : 2;
  }

  /// A small split-K reduction gets its own buffer, so blocks can write to it without a cluster
  /// sync after the main loop. A large one reuses the pipeline stages.
  __host__ __device__ static constexpr bool has_reduce_buffer(int tokens) { return tokens <= 32; }

  __host__ __device__ int threads() const { return 32 * (packed::slab_tiles * panels + 1); }
  __host__ __device__ int fragments() const { return packed::slab_tiles * panels * tokens / 8; }

  /// The 128-byte swizzle needs each stage's x aligned to 1024 bytes.
  __host__ __device__ int stage_bytes() const {
    return tokens * packed::tile_columns * 2 +
           (panels * packed::slab_tiles * tile_bytes + 1023) / 1024 * 1024;
  }

  int shared_bytes() const {
    const int pipeline = stages * stage_bytes();
    const int reduce_buffer =
        split == 1 ? 0 : (fragments() + split - 1) / split * split * fragment_bytes;
    return header_bytes + (has_reduce_buffer(tokens) ? pipeline + reduce_buffer
                                                     : std::max(pipeline, reduce_buffer));
  }
};

/// The occupancy limits of this kernel on one Hopper GPU, for one weight format.
struct WgmmaOccupancy {
  static constexpr int max_blocks_per_sm = 4;

  int sms = 0;
  int shared_bytes_per_sm = 0;
  int tile_bytes = 0;
  std::array<int, WgmmaPlan::token_counts.size()> registers{};

  /// The most active clusters, by [blocks per SM - 1][split - 1]. A cluster cannot span two GPCs,
  /// so some SMs stay idle, and how many differs from chip to chip.
  std::array<std::array<int, WgmmaPlan::max_split>, max_blocks_per_sm> clusters{};

  /// The limit per block at that occupancy. CUDA reserves 1 KiB for each block.
  int shared_bytes(int blocks_per_sm) const { return shared_bytes_per_sm / blocks_per_sm - 1024; }
};

/// Loads the kernels on the current GPU, which must be sm_90.
WgmmaOccupancy load_wgmma_kernels(const TileFormat& format);

void launch_wgmma(const TileFormat& format, TileParams params, WgmmaPlan plan, Stream stream);

}  // namespace perclock::internal
