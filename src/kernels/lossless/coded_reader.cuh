#pragma once

// Loads coded weights straight into registers; formats/lossless/layout.hpp has the layout. A quad
// costs one table lookup and about seven other instructions, which the loads hide. FP8 hides them
// less well, probably because it has fewer bytes in flight and a warp loads its next tile only
// after decoding this one. The lookups have bank conflicts, but removing them gains nothing.

#include "kernels/lossless/ablation.hpp"
#include "kernels/lossless/reader.cuh"

namespace perclock::internal::lossless {

/// With `DefersShift`, a row's shift is applied after the main loop, through `factor`. That saves a
/// multiplication per pair. Only E4M3 has enough spare exponent range. The accumulators are then up
/// to 2^18 times too small, so a product under 2^-108 can be lost.
template <DType Type, bool DefersShift, Ablation Ablated = Ablation::none>
class CodedReader {
  static_assert(!DefersShift || Type == DType::e4m3);

 public:
  struct Tile {
    Words<tile_steps> codes;
    Words<2> signs;
    array<Words<lane_rows>, low_planes(Type)> lows;
    std::uint32_t patterns;  ///< this lane's table word, with the tile's exceptions
    std::uint32_t side_start;
    int side_words;
  };

  __device__ CodedReader(const Weights& weights, int panel, int k_tile, int stride, void* table)
      : weights_(weights),
        stride_(stride),
        tiles_left_(weights.k_tiles - k_tile),
        // The shuffle keeps it in a register. Otherwise the compiler recomputes it for each lookup.
        table_(__shfl_xor_sync(~0U, ptx::shared_address(table), 1)) {
    const std::size_t index = static_cast<std::size_t>(panel) * weights.k_tiles + k_tile;
    planes_ = weights.data + index * tile_bytes(Type) + lane_id() * sizeof(Words<4>);
    start_ = weights.starts + index;
    side_ = {__ldg(start_), __ldg(start_ + 1)};
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i)
      words_[i] = __ldg(weights.table + i * lanes + lane_id());
    const auto* const shifts =
        reinterpret_cast<const std::uint16_t*>(weights.shifts + std::ptrdiff_t{panel} * tile_rows);
#pragma unroll
    for (int i = 0; i < 2; ++i) shifts_[i] = __ldg(shifts + row_of(lane_id(), 2 * i) / 2);
  }

  __device__ void fill_table(Tile& first) {
    load_side(first);
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i) put(i * lanes + lane_id(), words_[i]);
#pragma unroll
    for (int row = 0; row < lane_rows; ++row) weight_scales_[row] = pair_of_powers(shift_of(row));
  }

  __device__ Tile load_first() {
    Tile tile{.codes = ptx::ld_global_nc_v4(planes_),
              .signs = ptx::ld_global_nc_v2(planes_ + signs_offset - lane_id() * sizeof(Words<2>))};
#pragma unroll
    for (int i = 0; i < low_planes(Type); ++i)
      tile.lows[i] = ptx::ld_global_nc_v4(planes_ + lows_offset + sizeof(Words<4>) * lanes * i);
    planes_ += stride_ * tile_bytes(Type);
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
      put(lane_id(), tile.patterns);
      if (__builtin_expect(max(tile.side_words, overwritten_words_) > lanes, 0)) {
        // These return early: merging the branches again makes the FP8 kernel spill registers.
        if (tile.side_words == raw_words) {
          decode_without_table<true>(tile, visit);
          return;
        }
        if (tile.side_words == fixed_width_words) {
          decode_without_table<false>(tile, visit);
          return;
        }
        overwrite_extra_words(tile);
      }
      __syncwarp();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      WeightFrag frag =
          join(tile, half, [&](int step, int row) { return look_up(tile.codes[step], row); });
      if constexpr (!DefersShift) scale(frag, [&](int row) { return weight_scales_[row]; });
      visit(half, frag);
    }
  }

  __device__ static int column_of(int half) { return lossless::column_of(lane_id(), 2 * half); }

  __device__ float factor(int lane_row) const {
    return DefersShift ? __uint_as_float(pair_of_powers(shift_of(lane_row) - kept_shift) << 16U)
                       : 1;
  }

 private:
  // With `DefersShift`, the table restores this much of the shift, so that products fit FP32.
  static constexpr int kept_shift = 96;

  // The load of a tile's side-list segment depends on its offset, so offsets load one tile ahead.
  __device__ void load_side(Tile& tile) {
    if constexpr (Ablated == Ablation::exceptions) return;
    tile.side_start = side_[0];
    tile.side_words = static_cast<int>(side_[1] - side_[0]);
    tile.patterns = words_[0];
    if (lane_id() < tile.side_words) tile.patterns = __ldg(weights_.side + (side_[0] + lane_id()));
    tiles_left_ -= stride_;
    if (tiles_left_ > 0) start_ += stride_;
    side_ = {__ldg(start_), __ldg(start_ + 1)};
  }

  __device__ int shift_of(int lane_row) const {
    return static_cast<int>(shifts_[lane_row / 2] >> (lane_row % 2 * 8) & 0xFFU);
  }

  __device__ static std::uint32_t highs_in(std::uint32_t patterns, int which) {
    const std::uint32_t highs = patterns >> (4 * which) & pattern_mask;
    // Adds to non-zero bytes only. In E4M3, a zero byte belongs to a zero weight.
    return DefersShift ? highs + ((highs + pattern_mask) & 0x10101010U) * (kept_shift / 2 / 0x10)
                       : highs;
  }

  __device__ void put(int word, std::uint32_t patterns) const {
    ptx::st_shared_v2(table_ + word * sizeof(Words<2>),
                      {highs_in(patterns, 0), highs_in(patterns, 1)});
  }

  // Few tiles overwrite more than one table word per lane. The next tile restores those words.
  __device__ void overwrite_extra_words(const Tile& tile) {
#pragma unroll 1
    for (int word = lanes + lane_id(); word < max(tile.side_words, overwritten_words_);
         word += lanes)
      put(word, __ldg((word < tile.side_words ? weights_.side + tile.side_start : weights_.table) +
                      word));
    overwritten_words_ = tile.side_words;
  }

  // One dp4a selects the code's byte, scales it and adds the table's address.
  __device__ std::uint32_t look_up(std::uint32_t codes, int lane_row) const {
    const std::uint32_t selector = sizeof(std::uint32_t) << (8 * lane_row);
    if constexpr (Ablated == Ablation::conflicts)
      return ptx::ld_shared(__dp4a(codes, selector * (stride_ >> 8), table_ + lane_id() * 4) +
                            lane_row * 128);
    return ptx::ld_shared(__dp4a(codes, selector, table_));
  }

  template <class Highs>
  __device__ static WeightFrag join(const Tile& tile, int half, Highs highs_of) {
    WeightFrag frag;
#pragma unroll
    for (int i = 0; i < 2 * lane_rows; ++i) {
      const int step = 2 * half + i / lane_rows;
      const int row = i % lane_rows;
      const std::uint32_t highs =
          highs_of(step, row) | (tile.signs[half] << (7 - sign_bit(step, row)) & 0x80808080U);
      const std::uint32_t lows = Type == DType::bf16
                                     ? tile.lows[step % low_planes(Type)][row]
                                     : tile.lows[half][row] << (step % 2 * 4) & 0xF0F0F0F0U;
      frag[row][step % 2 * 2] = __byte_perm(lows, highs, 0x5140);
      frag[row][step % 2 * 2 + 1] = __byte_perm(lows, highs, 0x7362);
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
      WeightFrag frag = join(tile, half, [&](int step, int row) {
        if constexpr (Raw) return word(step * lane_rows + row);
        return highs_in(row < 2 ? tile.codes[step] : word(step), row % 2);
      });
      if constexpr (DefersShift && Raw)
        scale(frag, [&](int row) { return pair_of_powers(kept_shift - shift_of(row)); });
      if constexpr (!DefersShift && !Raw) scale(frag, [&](int row) { return weight_scales_[row]; });
      visit(half, frag);
    }
  }

  const Weights& weights_;
  int stride_;
  int tiles_left_;
  std::uint32_t table_;
  const std::byte* planes_;
  const std::uint32_t* start_;
  Words<2> side_;  // the bounds of the next tile's side-list segment
  Words<table_words / lanes> words_;
  Words<2> shifts_;
  Words<lane_rows> weight_scales_;
  int overwritten_words_ = 0;
};

}  // namespace perclock::internal::lossless
