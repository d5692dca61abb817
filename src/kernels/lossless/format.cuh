#pragma once

// Coded weights as a format of the wgmma loop. A k-tile is one tile, of which two warps take 16
// rows each. Its planes come through the pipeline, and its exceptions straight from global memory.
// Shared memory bounds the loop: the table's lookups take about as long as reading the planes. So a
// ring for the exceptions there costs more than its deeper prefetch gains.

#include <type_traits>

#include "kernels/gemm/tiles.hpp"
#include "kernels/lossless/table.cuh"
#include "kernels/ptx/tma.cuh"

namespace perclock::internal::lossless {

template <DType Type>
struct CodedFormat {
  using Weights = lossless::Weights;
  static constexpr int boxes = 1;
  static constexpr int slab_rows = tile_rows;
  static constexpr int tile_bytes = lossless::tile_bytes(Type) / 2;
  static constexpr int scratch_bytes = table_bytes;
  __device__ static void specialize(Weights& weights) { weights.type = Type; }

  /// Finding a tile's exceptions takes two loads in a row, and each would queue behind the tiles
  /// that fill the pipelines. So all blocks first share out the prefetch of the small sections.
  __device__ static void prefetch(const Weights& weights) { prefetch_from(weights.table, weights); }

  __device__ static void prefetch_from(const void* section, const Weights& weights) {
    constexpr unsigned unit = 16;  // TMA's
    constexpr unsigned most_units = (64 << 10U) / unit;
    const auto units_before = [&](const void* place) {
      return static_cast<unsigned>((static_cast<const std::byte*>(place) - weights.data) / unit);
    };
    const unsigned first = units_before(section);
    const unsigned end = units_before(weights.side + weights.side_words);
    const unsigned share = min((end - first) / gridDim.x + 1, most_units);
    const std::size_t own = first + std::size_t{share} * blockIdx.x;
    if (own >= end) return;
    ptx::tma_prefetch_l2(weights.data + own * unit,
                         unit * min(share, end - static_cast<unsigned>(own)));
  }

  /// What the readers of so many panels load first.
  __device__ static void prefetch_rows(const Weights& weights, int row, int panels) {
    prefetch_range(weights.table, table_words);
    prefetch_range(weights.starts + std::ptrdiff_t{row / tile_rows} * weights.k_tiles,
                   panels * weights.k_tiles + 1);
    prefetch_range(weights.shifts + row, panels * tile_rows);
  }

  /// TMA takes whole units of 16 bytes.
  template <class T>
  __device__ static void prefetch_range(const T* first, int count) {
    const auto skew = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(first) % 16);
    ptx::tma_prefetch_l2(reinterpret_cast<const std::byte*>(first) - skew,
                         (skew + count * sizeof(T) + 15) / 16 * 16);
  }

  /// A word for each k-step, of a lane's two rows.
  using Quads = array<Words<tile_steps>, 2>;

  struct HalfTile {
    Quads highs;
    Quads lows;
    Words<2> factors;

    template <class Input>
    __device__ Words<4> fragment(int step) const {
      Words<4> fragment;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int odd = i % 2;
        const Words<2> pairs = join_bytes(highs[odd][step], lows_in<Type>(lows[odd][step], odd));
        fragment[i] = multiply_pairs(pairs[i / 2], factors[odd]);
        if constexpr (std::is_same_v<Input, __half>) fragment[i] = as_f16_pair(fragment[i]);
      }
      return fragment;
    }
  };

  class HalfTileReader {
   public:
    __device__ HalfTileReader(const Weights& weights, const packed::WarpPlace& place)
        : weights_(weights), table_(place.scratch), first_row_(place.warp % 2 * 2) {
      // A warp beyond the matrix decodes whatever its stage holds, which is never stored.
      const int panel = min(place.row / tile_rows, weights.panels() - 1);
      start_ =
          weights.starts + static_cast<std::size_t>(panel) * weights.k_tiles + place.first_k_tile;
      next_start_ = start_[0];
      next_end_ = start_[1];
      last_start_ = start_ + place.k_tiles;
      const std::uint32_t side_end = *last_start_;
      const auto shifts = *reinterpret_cast<const std::uint16_t*>(
          weights.shifts + std::ptrdiff_t{panel} * tile_rows + row_of(lane_id(), first_row_));
      Words<table_words / lanes> words;
#pragma unroll
      for (int i = 0; i < table_words / lanes; ++i) words[i] = weights.table[i * lanes + lane_id()];
      ptx::prefetch_l2(reinterpret_cast<const std::byte*>(start_), 4 * place.k_tiles);
      prefetch_side(next_start_, side_end);
      own_word_ = words[0];
      load_side();
#pragma unroll
      for (int i = 1; i < table_words / lanes; ++i) table_.put(i * lanes + lane_id(), words[i]);
      factors_ = {pair_of_powers(shifts % 256), pair_of_powers(shifts / 256)};

      const int tile = place.weights_offset + place.warp / 2 * lossless::tile_bytes(Type);
      const int row_of_matrix = tile + lane_offset(lane_id() % 8 * tile_steps + lane_id() / 8);
      codes_ = ptx::keep_in_register(row_of_matrix);
      lows_ = ptx::keep_in_register(row_of_matrix + lows_offset +
                                    first_row_ * low_planes(Type) / lane_rows * plane_bytes);
      signs_ = ptx::keep_in_register(tile + sign_word_offset(lane_of(0), quad()));
      sign_shift_ = ptx::keep_in_register(7 - sign_bit(quad(), first_row_));
    }

    __device__ HalfTile load(std::uint32_t stage, int /*half*/) {
      const std::uint32_t side_start = side_start_;
      const int side_words = static_cast<int>(next_start_ - side_start_);
      table_.put(lane_id(), patterns_);
      load_side();
      const Words<tile_steps> codes = ptx::ldmatrix_x4(stage + codes_);
      const Words<tile_steps> signs = ptx::ld_shared_v4(stage + signs_);
      HalfTile tile{.lows = {ptx::ldmatrix_x4(stage + lows_)}, .factors = factors_};
      tile.lows[1] =
          Type == DType::bf16 ? ptx::ldmatrix_x4(stage + lows_ + plane_bytes) : tile.lows[0];
      // NOLINTBEGIN(readability-implicit-bool-conversion): the intrinsics take and give integers
      const bool is_rare = __any_sync(~0U, table_.needs_extra_words(side_words));
      if (__builtin_expect(is_rare, 0) && __any_sync(~0U, side_words >= fixed_width_words)) {
        read_uncoded(tile, codes, weights_.side + side_start, side_words == raw_words);
      } else {
        if (__builtin_expect(is_rare, 0)) table_.put_extra_words(weights_, side_start, side_words);
        // NOLINTEND(readability-implicit-bool-conversion)
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 2 * tile_steps; ++i)
          tile.highs[i % 2][i / 2] =
              table_.look_up(codes[i / 2], Table::selector_of(first_row_ + i % 2));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 2 * tile_steps; ++i)
        tile.highs[i % 2][i / 2] |= signs[i / 2] << sign_shift_ << i % 2 & sign_mask;
      return tile;
    }

   private:
    using Table = WarpTable<>;

    __device__ static int quad() { return lane_id() % step_quads; }

    // The layout's lane that holds this one's rows at that k-step.
    __device__ static int lane_of(int step) { return lane_id() / 4 * tile_steps + step; }

    // A tile's exceptions are loaded only one k-tile ahead, which is too late for DRAM.
    __device__ void prefetch_side(std::uint32_t first, std::uint32_t end) const {
      constexpr int most_bytes = 16 << 10U;
      const int bytes = static_cast<int>(min(end - first, most_bytes / 4U)) * 4;
#pragma unroll 1
      for (int done = 0; done < bytes; done += lanes * 128)
        ptx::prefetch_l2(reinterpret_cast<const std::byte*>(weights_.side + first) + done,
                         bytes - done);
    }

    // Of the next tile. That depends on its offsets, which were loaded a tile earlier.
    __device__ void load_side() {
      side_start_ = next_start_;
      next_start_ = next_end_;
      patterns_ = own_word_;
      if (side_start_ + lane_id() < next_start_) patterns_ = weights_.side[side_start_ + lane_id()];
      if (++start_ < last_start_) next_end_ = start_[1];
    }

    __device__ void read_uncoded(HalfTile& tile, const Words<tile_steps>& codes,
                                 const std::uint32_t* segment, bool is_raw) const {
#pragma unroll
      for (int i = 0; i < 2 * tile_steps; ++i) {
        const int step = i / 2;
        const int plane = is_raw ? quad() * lane_rows + first_row_ + i % 2 : quad();
        const std::uint32_t word = segment[plane * lanes + lane_of(step)];
        tile.highs[i % 2][step] =
            is_raw ? word : Table::highs_in(first_row_ == 0 ? codes[step] : word, i % 2);
      }
      if (is_raw) tile.factors = {pair_of_powers(0), pair_of_powers(0)};
    }

    const Weights& weights_;
    Table table_;
    int first_row_;  // of the layout's lane rows, this warp has that one and the next
    Words<2> factors_;
    std::uint32_t own_word_;  // of the table
    std::uint32_t patterns_;  // that word, with the exceptions of the tile to decode next

    // That tile's segment, and the end of the one after it.
    std::uint32_t side_start_;
    std::uint32_t next_start_;
    std::uint32_t next_end_;
    const std::uint32_t* start_;
    const std::uint32_t* last_start_;

    // Offsets within a stage.
    std::uint32_t codes_;
    std::uint32_t lows_;
    std::uint32_t signs_;
    std::uint32_t sign_shift_;
  };
};

}  // namespace perclock::internal::lossless
