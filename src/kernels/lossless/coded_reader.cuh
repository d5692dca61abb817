#pragma once

// Loads coded weights straight into registers; formats/lossless/layout.hpp has the layout. A quad
// costs one table lookup and about seven other instructions, which the loads hide. FP8 hides them
// less well, probably because it has fewer bytes in flight and a warp loads its next tile only
// after decoding this one. The lookups have bank conflicts, but removing them gains nothing.

#include "kernels/lossless/ablation.hpp"
#include "kernels/lossless/table.cuh"

namespace perclock::internal::lossless {

/// With `DefersShift`, a row's shift is applied after the main loop, through `factor`. That saves a
/// multiplication per pair. Only E4M3 has enough spare exponent range. The accumulators are then up
/// to 2^18 times too small, so a product under 2^-108 can be lost.
template <DType Type, bool DefersShift, Ablation Ablated = Ablation::none>
class CodedReader {
  static_assert(!DefersShift || Type == DType::e4m3);

 public:
  static constexpr bool splits_steps = true;

  struct Tile {
    Words<step_quads> codes;
    Words<2> signs;
    array<Words<step_quads>, low_planes(Type)> lows;
    std::uint32_t patterns;  ///< this lane's table word, with the tile's exceptions
    std::uint32_t side_start;
    int side_words;
  };

  __device__ CodedReader(const Weights& weights, int panel, int k_tile, int stride, void* table)
      : weights_(weights),
        stride_(stride),
        index_(panel * weights.k_tiles + k_tile),
        // The shuffle keeps it in a register. Otherwise the compiler recomputes it for each lookup.
        table_(__shfl_xor_sync(~0U, ptx::shared_address(table), 1)) {
    planes_ =
        weights.data + static_cast<std::size_t>(index_) * tile_bytes(Type) + lane_offset(lane_id());
    load_bounds();
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i)
      words_[i] = __ldg(weights.table + static_cast<std::ptrdiff_t>(i * lanes) + lane_id());
    const auto* const shifts =
        reinterpret_cast<const std::uint16_t*>(weights.shifts + std::ptrdiff_t{panel} * tile_rows);
#pragma unroll
    for (int i = 0; i < 2; ++i) shifts_[i] = __ldg(shifts + row_of(lane_id(), 2 * i) / 2);
  }

  __device__ void fill_table(Tile& first) {
    load_side(first);
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i) table_.put(i * lanes + lane_id(), words_[i]);
#pragma unroll
    for (int row = 0; row < lane_rows; ++row) weight_scales_[row] = pair_of_powers(shift_of(row));
  }

  __device__ Tile load_first() {
    const std::byte* const signs =
        planes_ + (sign_word_offset(lane_id(), 0) - signs_offset - lane_offset(lane_id()));
    Tile tile{.codes = ptx::ld_global_nc_v4(planes_),
              .signs = {ptx::ld_global_nc(signs + sign_word_offset(0, 0)),
                        ptx::ld_global_nc(signs + sign_word_offset(0, 2))}};
#pragma unroll
    for (int i = 0; i < low_planes(Type); ++i)
      tile.lows[i] = ptx::ld_global_nc_v4(planes_ + lows_offset + std::ptrdiff_t{plane_bytes} * i);
    planes_ += std::ptrdiff_t{stride_} * tile_bytes(Type);
    return tile;
  }

  __device__ Tile load_next() {
    Tile tile = load_first();
    load_side(tile);
    return tile;
  }

  /// Replaces a load in an ablation, so that the compiler cannot hoist decoding out of the loop.
  __device__ static void perturb(Tile& tile) {
    const auto rotate = [](auto& words) {
#pragma unroll
      for (std::uint32_t& word : words) word = __funnelshift_l(word, word, 8);
    };
    rotate(tile.codes);
    rotate(tile.signs);
#pragma unroll
    for (auto& plane : tile.lows) rotate(plane);
  }

  template <class Visit>
  __device__ void decode(const Tile& tile, Visit visit) {
    if constexpr (Ablated == Ablation::decoding) {
      const Words<4> rest{tile.signs[0], tile.signs[1], tile.patterns, tile.patterns};
      visit(0, WeightFrag{tile.codes, rest, tile.lows[0], tile.lows[1]});
      visit(1, WeightFrag{tile.codes, rest, tile.lows[low_planes(Type) - 2], tile.lows.back()});
      return;
    }
    __syncwarp();
    if constexpr (Ablated != Ablation::exceptions) {
      table_.put(lane_id(), tile.patterns);
      if (__builtin_expect(table_.needs_extra_words(tile.side_words), 0)) {
        // These return early: merging the branches again makes the FP8 kernel spill registers.
        if (tile.side_words == raw_words) {
          decode_without_table<true>(tile, visit);
          return;
        }
        if (tile.side_words == fixed_width_words) {
          decode_without_table<false>(tile, visit);
          return;
        }
        table_.put_extra_words(weights_, tile.side_start, tile.side_words);
      }
      __syncwarp();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      WeightFrag frag =
          join(tile, half, [&](int quad, int row) { return look_up(tile.codes[quad], row); });
      if constexpr (!DefersShift) scale(frag, [&](int row) { return weight_scales_[row]; });
      visit(half, frag);
    }
  }

  __device__ static int column_of(int half) { return first_column_of(lane_id()) + 8 * half; }

  __device__ float factor(int lane_row) const {
    return DefersShift ? __uint_as_float(pair_of_powers(shift_of(lane_row) - kept_shift) << 16U)
                       : 1;
  }

 private:
  // With `DefersShift`, the table restores this much of the shift, so that products fit FP32.
  static constexpr int kept_shift = 96;
  using Table = WarpTable<DefersShift ? kept_shift / 2 : 0>;

  // The load of a tile's side-list segment depends on its offset, so offsets load one tile ahead.
  __device__ void load_side(Tile& tile) {
    if constexpr (Ablated == Ablation::exceptions) return;
    tile.side_start = side_[0];
    tile.side_words = static_cast<int>(side_[1] - side_[0]);
    tile.patterns = words_[0];
    if (lane_id() < tile.side_words) tile.patterns = __ldg(weights_.side + (side_[0] + lane_id()));
    index_ = min(index_ + stride_, weights_.panels() * weights_.k_tiles - 1);
    load_bounds();
  }

  __device__ void load_bounds() {
    side_ = {__ldg(weights_.starts + index_), __ldg(weights_.starts + index_ + 1)};
  }

  __device__ int shift_of(int lane_row) const {
    return static_cast<int>(shifts_[lane_row / 2] >> (lane_row % 2 * 8) & 0xFFU);
  }

  __device__ std::uint32_t look_up(std::uint32_t codes, int lane_row) const {
    const std::uint32_t selector = Table::selector_of(lane_row);
    if constexpr (Ablated == Ablation::conflicts)
      return ptx::ld_shared(
          __dp4a(codes, selector * (stride_ >> 8), table_.address() + lane_id() * 4) +
          lane_row * 128);
    return table_.look_up(codes, selector);
  }

  template <class Highs>
  __device__ static WeightFrag join(const Tile& tile, int half, Highs highs_of) {
    WeightFrag frag;
#pragma unroll
    for (int i = 0; i < 2 * lane_rows; ++i) {
      const int quad = 2 * half + i / lane_rows;
      const int row = i % lane_rows;
      const std::uint32_t highs =
          highs_of(quad, row) | (tile.signs[half] << (7 - sign_bit(quad, row)) & sign_mask);
      const std::uint32_t lows =
          lows_in<Type>(tile.lows[row * low_planes(Type) / lane_rows][quad], row);
      const Words<2> pairs = join_bytes(highs, lows);
      const int word = quad % 2 * 2;
      frag[row][word] = pairs[0];
      frag[row][word + 1] = pairs[1];
    }
    return frag;
  }

  template <class Factors>
  __device__ static void scale(WeightFrag& frag, Factors factor_of_row) {
#pragma unroll
    for (int i = 0; i < 4 * lane_rows; ++i)
      frag[i / 4][i % 4] = multiply_pairs(frag[i / 4][i % 4], factor_of_row(i / 4));
  }

  template <bool Raw, class Visit>
  __device__ void decode_without_table(const Tile& tile, Visit visit) const {
    const std::uint32_t* const segment = weights_.side + (tile.side_start + lane_id());
    const auto word = [&](std::ptrdiff_t index) { return __ldg(segment + index * lanes); };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      WeightFrag frag = join(tile, half, [&](int quad, int row) {
        if constexpr (Raw) return word(quad * lane_rows + row);
        return Table::highs_in(row < 2 ? tile.codes[quad] : word(quad), row % 2);
      });
      if constexpr (DefersShift && Raw)
        scale(frag, [&](int row) { return pair_of_powers(kept_shift - shift_of(row)); });
      if constexpr (!DefersShift && !Raw) scale(frag, [&](int row) { return weight_scales_[row]; });
      visit(half, frag);
    }
  }

  const Weights& weights_;
  int stride_;
  int index_;  // of the next tile
  Table table_;
  const std::byte* planes_;
  Words<2> side_;  // the bounds of its side-list segment
  Words<table_words / lanes> words_;
  Words<2> shifts_;
  Words<lane_rows> weight_scales_;
};

}  // namespace perclock::internal::lossless
