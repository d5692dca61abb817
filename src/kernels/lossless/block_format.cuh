#pragma once

// Coded E4M3 under block scales, as a format of the wgmma loop. A scaled weight would have to be
// rounded, and a second set of accumulators does not fit. So the accumulators count in units of the
// current block's scale, and each new block converts them.

#include <cuda/std/utility>

#include "kernels/lossless/format.cuh"
#include "kernels/ptx/bits.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace perclock::internal::lossless {

struct BlockScaledFormat : CodedFormat<DType::e4m3> {
  using Coded = CodedFormat<DType::e4m3>;

  /// For a lane's two rows.
  using Factors = array<float, 2>;

  __device__ static void prefetch(const Weights& weights) {
    prefetch_from(weights.block_scales, weights);
  }

  __device__ static void prefetch_rows(const Weights& weights, int row, int panels) {
    Coded::prefetch_rows(weights, row, panels);
    prefetch_range(weights.block_scales_of(row / tile_rows),
                   panels * scale_blocks(weights.columns));
  }

  /// No wgmma may be running.
  template <std::size_t Count>
  __device__ static void scale(array<float, Count>& acc, const Factors& factors) {
    ptx::fence_accumulators(acc);
#pragma unroll
    for (std::size_t i = 0; i < Count; ++i) acc[i] *= factors[i / 2 % 2];
    ptx::fence_accumulators(acc);
  }

  struct HalfTile : Coded::HalfTile {
    bool starts_block;
    Factors ratios;

    template <std::size_t Count>
    __device__ void rescale(array<float, Count>& acc) const {
      if (starts_block) scale(acc, ratios);
    }
  };

  class HalfTileReader {
   public:
    __device__ HalfTileReader(const Weights& weights, const packed::WarpPlace& place)
        : coded_(weights, place),
          k_tile_(place.first_k_tile),
          next_block_(k_tile_),
          end_(k_tile_ + place.k_tiles),
          scales_(weights.block_scales_of(min(place.row / tile_rows, weights.panels() - 1))),
          next_(scales_[k_tile_ / block_tiles]) {}

    __device__ HalfTile load(std::uint32_t stage, int half) {
      HalfTile tile{coded_.load(stage, half), k_tile_++ == next_block_, {}};
      if (tile.starts_block) {
        tile.ratios = {enter_block(0, next_.x), enter_block(1, next_.y)};
        next_block_ = (next_block_ / block_tiles + 1) * block_tiles;
        if (next_block_ < end_) next_ = scales_[next_block_ / block_tiles];
      }
#pragma unroll
      for (int row = 0; row < 2; ++row)
        tile.factors[row] = is_dropped_[row] ? 0 : tile.factors[row];
      return tile;
    }

    template <std::size_t Count>
    __device__ void rescale(array<float, Count>& acc) const {
      scale(acc, units_);
    }

   private:
    // The sums so far could overflow in units of a tiny scale. Such a block's weights count as
    // zeros, as they are where the scale is 0.
    __device__ float enter_block(int row, float scale) {
      is_dropped_[row] = fabsf(scale) <= 0x1p-64F * largest_[row];
      if (is_dropped_[row]) return 1;
      largest_[row] = fmaxf(largest_[row], fabsf(scale));
      return ptx::div_full(cuda::std::exchange(units_[row], scale), scale);
    }

    Coded::HalfTileReader coded_;
    int k_tile_;
    int next_block_;  // its first k-tile
    int end_;
    const float2* scales_;
    float2 next_;
    Factors units_{};
    Factors largest_{};
    array<bool, 2> is_dropped_{};
  };
};

template <Kind Of>
using FormatOf =
    std::conditional_t<Of == Kind::fp8_block, BlockScaledFormat, CodedFormat<type_of(Of)>>;

}  // namespace perclock::internal::lossless
