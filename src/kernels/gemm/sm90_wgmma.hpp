#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/gemm/schedule.hpp"
#include "kernels/gemm/tiles.hpp"

namespace perclock::internal {

/// A block takes `tokens` of x, and one weight panel per consumer warpgroup. A cluster of `split`
/// blocks splits K. A pipeline stage holds one slab of each panel, and the matching k-tile of x;
/// or, at the end of stream-K, other blocks' partial sums.
struct WgmmaPlan {
  static constexpr int max_split = 8;
  static constexpr int max_stages = 8;
  static constexpr int header_bytes = 1024;  ///< shared memory for mbarriers
  static constexpr int fragment_bytes = 16 * 8 * 4;
  static constexpr int flag_bytes = 128;
  static constexpr int box_columns =
      packed::half_steps * packed::step_columns;  ///< TMA's widest swizzle

  int tokens = 8;
  int panels = 1;
  int split = 1;
  int stages = 2;
  int tile_bytes = 0;  ///< of the weight format
  int blocks = 0;  ///< that stay and take several tiles; or 0 for a block, or a cluster, for each
  int streamed_waves = 0;  ///< 1 shares out the tiles of the last wave by stream-K, and 2 one more
  int prefetched_slabs = 1;  ///< of each panel, while the kernel before may still run

  /// A block takes at least this. With room for one more on an SM, a dependent launch would put two
  /// on the SMs that are free first, and none on others.
  int least_shared_bytes = 0;

  // These too are the weight format's.
  int boxes = 2;          ///< of x in a k-tile
  int scratch_bytes = 0;  ///< of shared memory, for each consumer warp

  /// Limited by registers: a thread needs its accumulators and two batches of A fragments.
  __host__ __device__ static constexpr int max_panels(int tokens) {
    if (tokens <= 32) return 5;
    if (tokens <= 64) return 4;
    return tokens <= 192 ? 3 : 2;
  }

  /// A small split-K reduction gets its own buffer, so blocks can write to it without a cluster
  /// sync after the main loop. A large one reuses the pipeline stages.
  __host__ __device__ static constexpr bool has_reduce_buffer(int tokens) { return tokens <= 32; }

  /// The consumers of so many tokens need the registers of a whole other warpgroup.
  __host__ __device__ static constexpr bool moves_registers(int tokens) { return tokens > 128; }

  /// The consumers, a producer warp and, for stream-K, a warp for the flags.
  __host__ __device__ constexpr int working_threads() const {
    return 32 * (packed::slab_tiles * panels + (streamed_waves > 0 ? 2 : 1));
  }
  constexpr int threads() const {
    return moves_registers(tokens) ? 128 * (panels + 1) : working_threads();
  }
  static constexpr int max_threads(int tokens) {
    return WgmmaPlan{.tokens = tokens, .panels = max_panels(tokens), .streamed_waves = 1}.threads();
  }

  __host__ __device__ int fragments() const { return packed::slab_tiles * panels * tokens / 8; }

  /// The 128-byte swizzle needs each stage's x aligned to 1024 bytes.
  __host__ __device__ int stage_bytes() const {
    return tokens * boxes * box_columns * 2 +
           (panels * packed::slab_tiles * tile_bytes + 1023) / 1024 * 1024;
  }

  /// A block's part of the workspace: a flag, and its accumulators.
  __host__ __device__ int partial_bytes() const {
    return flag_bytes + fragments() * fragment_bytes;
  }
  std::size_t workspace_bytes() const {
    return streamed_waves == 0 ? 0 : static_cast<std::size_t>(blocks) * partial_bytes();
  }

  /// Whether each block of a cluster gets some of K. One without would hang the others.
  static constexpr bool can_split(int k_tiles, int split) {
    return (split - 1) * ceil_div(k_tiles, split) < k_tiles;
  }

  Schedule schedule(int m, int n, int k) const;

  /// Where the buffers end, and the consumers' scratch memory begins.
  __host__ __device__ int scratch_offset() const {
    const int pipeline = stages * stage_bytes();
    const int reduce_buffer =
        split == 1 ? 0 : (fragments() + split - 1) / split * split * fragment_bytes;
    if (has_reduce_buffer(tokens)) return header_bytes + pipeline + reduce_buffer;
    return header_bytes + (pipeline > reduce_buffer ? pipeline : reduce_buffer);
  }

  int shared_bytes() const {
    return std::max(scratch_offset() + packed::slab_tiles * panels * scratch_bytes,
                    least_shared_bytes);
  }
};

/// The wgmma kernels of one weight format.
struct WgmmaFormat {
  WgmmaPlan blank;  ///< with the format's own fields
  std::vector<int> token_counts;

  /// Its address; null if the format does not take that type.
  const void* (*kernel)(DType x_type, int tokens) = nullptr;

  // For the cost model, in cycles: a warpgroup's k-step is bound by its decoding or by its MMA.
  double decode_cycles = 0;
  double decode_cycles_per_token = 0;
  double exposed_cycles = 0;  ///< more, for a warpgroup that has an SM to itself
};

/// Of an FP4 format.
WgmmaFormat wgmma_format_of(const TileFormat& format);

/// The occupancy limits of this kernel on one Hopper GPU, for one weight format.
struct WgmmaOccupancy {
  static constexpr int max_blocks_per_sm = 4;

  int sms = 0;
  int shared_bytes_per_sm = 0;
  WgmmaFormat format;
  std::vector<int> registers;  ///< for each of its token counts

  /// The most active clusters, by [blocks per SM - 1][split - 1]. A cluster cannot span two GPCs,
  /// so some SMs stay idle, and how many differs from chip to chip.
  std::array<std::array<int, WgmmaPlan::max_split>, max_blocks_per_sm> clusters{};

  /// The limit per block at that occupancy. CUDA reserves 1 KiB for each block.
  int shared_bytes(int blocks_per_sm) const { return shared_bytes_per_sm / blocks_per_sm - 1024; }
};

/// Loads the kernels on the current GPU, which must be sm_90.
WgmmaOccupancy load_wgmma_kernels(const WgmmaFormat& format);

/// A kernel's GemmParams, whatever its weights are.
struct AnyParams {
  template <class Weights>
  AnyParams(const GemmParams<Weights>& params)  // NOLINT(google-explicit-constructor)
      : whole(&params),
        operands(&params),
        rows(params.weights.rows),
        columns(params.weights.columns) {}

  const void* whole;
  const Operands* operands;
  int rows;
  int columns;
};

/// `workspace` has the plan's `workspace_bytes`, and may hold anything.
void launch_wgmma(const void* kernel, const AnyParams& params, WgmmaPlan plan, std::byte* workspace,
                  Stream stream);

void launch_wgmma(const TileFormat& format, const TileParams& params, WgmmaPlan plan,
                  std::byte* workspace, Stream stream);

}  // namespace perclock::internal
