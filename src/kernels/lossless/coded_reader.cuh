#pragma once

// Reads coded weights from DRAM straight to registers. A quad takes one read of the table and about
// seven other instructions. formats/lossless/layout.hpp has the layout.

#include "kernels/lossless/knockout.hpp"
#include "kernels/lossless/strip.cuh"

namespace perclock::internal::lossless {

/// With `Defers`, a row's shift is left to `factor`, which saves a multiplication for every pair.
/// Only E4M3 has the range to spare for that.
template <DType Type, bool Defers, Knockout Without = Knockout::none>
class CodedReader {
  static_assert(!Defers || Type == DType::e4m3);

 public:
  struct Tile {
    Words<tile_steps> codes;
    Words<2> signs;
    array<Words<lane_rows>, low_planes(Type)> lows;
    std::uint32_t patterns;  ///< this lane's word of the table, as the tile has it
    std::uint32_t side_start;
    int side_words;
  };

  __device__ CodedReader(const Weights& weights, int panel, int depth, int stride, void* table)
      : weights_(weights),
        stride_(stride),
        tiles_left_(weights.depth - depth),
        // A shuffle keeps it in a register. Else the compiler makes it anew for each read.
        table_(__shfl_xor_sync(~0U, ptx::shared_address(table), 1)) {
    const std::size_t index = static_cast<std::size_t>(panel) * weights.depth + depth;
    planes_ = weights.data + index * tile_bytes(Type) + own_lane() * sizeof(Words<4>);
    start_ = weights.starts + index;
    side_ = {__ldg(start_), __ldg(start_ + 1)};
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i)
      words_[i] = __ldg(weights.table + i * lanes + own_lane());
    const auto* const shifts =
        reinterpret_cast<const std::uint16_t*>(weights.shifts + std::ptrdiff_t{panel} * tile_rows);
#pragma unroll
    for (int i = 0; i < 2; ++i) shifts_[i] = __ldg(shifts + row_of(own_lane(), 2 * i) / 2);
  }

  __device__ void prepare(Tile& first) {
    load_side(first);
#pragma unroll
    for (int i = 0; i < table_words / lanes; ++i) put(i * lanes + own_lane(), words_[i]);
#pragma unroll
    for (int row = 0; row < lane_rows; ++row) factors_[row] = pair_of_powers(shift_of(row));
  }

  __device__ Tile load_first() {
    Tile tile{
        .codes = ptx::load_streaming(planes_),
        .signs = ptx::load_two_streaming(planes_ + signs_offset - own_lane() * sizeof(Words<2>))};
#pragma unroll
    for (int i = 0; i < low_planes(Type); ++i)
      tile.lows[i] = ptx::load_streaming(planes_ + lows_offset + sizeof(Words<4>) * lanes * i);
    planes_ += stride_ * tile_bytes(Type);
    return tile;
  }

  __device__ Tile load_next() {
    Tile tile = load_first();
    load_side(tile);
    return tile;
  }

  /// Stands in for a load, so that the compiler cannot lift the decoding out of a loop.
  __device__ static void stir(Tile& tile) {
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
    if constexpr (Without == Knockout::decoding) {
      const Words<4> rest{tile.signs[0], tile.signs[1], tile.patterns, tile.patterns};
      visit(0, Strip{tile.codes, rest, tile.lows[0], tile.lows[1]});
      visit(1, Strip{tile.codes, rest, tile.lows[low_planes(Type) - 2], tile.lows.back()});
      return;
    }
    __syncwarp();
    if constexpr (Without != Knockout::exceptions) {
      put(own_lane(), tile.patterns);
      if (__builtin_expect(max(tile.side_words, replaced_words_) > lanes, 0)) {
        // Ways that joined again here would make the FP8 kernel spill registers.
        if (tile.side_words == raw_words) {
          decode_without_table<true>(tile, visit);
          return;
        }
        if (tile.side_words == spelt_words) {
          decode_without_table<false>(tile, visit);
          return;
        }
        replace_more(tile);
      }
      __syncwarp();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Strip strip =
          join(tile, half, [&](int step, int row) { return look_up(tile.codes[step], row); });
      if constexpr (!Defers) scale(strip, [&](int row) { return factors_[row]; });
      visit(half, strip);
    }
  }

  __device__ static int column_of(int half) { return lossless::column_of(own_lane(), 2 * half); }

  __device__ float factor(int own_row) const {
    return Defers ? __uint_as_float(pair_of_powers(shift_of(own_row) - kept_shift) << 16U) : 1;
  }

 private:
  // With `Defers` the table puts this much of the shift back, so that products stay within FP32.
  static constexpr int kept_shift = 96;

  // A tile's part of the side list can be asked for only once its start is here, so that is fetched
  // a tile ahead.
  __device__ void load_side(Tile& tile) {
    if constexpr (Without == Knockout::exceptions) return;
    tile.side_start = side_[0];
    tile.side_words = static_cast<int>(side_[1] - side_[0]);
    tile.patterns = words_[0];
    if (own_lane() < tile.side_words)
      tile.patterns = __ldg(weights_.side + (side_[0] + own_lane()));
    tiles_left_ -= stride_;
    if (tiles_left_ > 0) start_ += stride_;
    side_ = {__ldg(start_), __ldg(start_ + 1)};
  }

  __device__ int shift_of(int own_row) const {
    return static_cast<int>(shifts_[own_row / 2] >> (own_row % 2 * 8) & 0xFFU);
  }

  __device__ static std::uint32_t highs_in(std::uint32_t patterns, int which) {
    const std::uint32_t highs = patterns >> (4 * which) & pattern_mask;
    // To each byte but a zero. In E4M3 such a byte belongs to a weight of zero.
    return Defers ? highs + ((highs + pattern_mask) & 0x10101010U) * (kept_shift / 2 / 0x10)
                  : highs;
  }

  __device__ void put(int word, std::uint32_t patterns) const {
    ptx::store_two_words(table_ + word * sizeof(Words<2>),
                         {highs_in(patterns, 0), highs_in(patterns, 1)});
  }

  // Few tiles replace more than a word for each lane. The next tile puts those words back.
  __device__ void replace_more(const Tile& tile) {
#pragma unroll 1
    for (int word = lanes + own_lane(); word < max(tile.side_words, replaced_words_); word += lanes)
      put(word, __ldg((word < tile.side_words ? weights_.side + tile.side_start : weights_.table) +
                      word));
    replaced_words_ = tile.side_words;
  }

  // A dot product picks the code's byte, scales it and adds the table's address, all at once.
  __device__ std::uint32_t look_up(std::uint32_t codes, int own_row) const {
    const std::uint32_t picker = sizeof(std::uint32_t) << (8 * own_row);
    if constexpr (Without == Knockout::conflicts)
      return ptx::load_word(__dp4a(codes, picker * (stride_ >> 8), table_ + own_lane() * 4) +
                            own_row * 128);
    return ptx::load_word(__dp4a(codes, picker, table_));
  }

  template <class Highs>
  __device__ static Strip join(const Tile& tile, int half, Highs highs_of) {
    Strip strip;
#pragma unroll
    for (int i = 0; i < 2 * lane_rows; ++i) {
      const int step = 2 * half + i / lane_rows;
      const int row = i % lane_rows;
      const std::uint32_t highs =
          highs_of(step, row) | (tile.signs[half] << (7 - sign_bit(step, row)) & 0x80808080U);
      const std::uint32_t lows = Type == DType::bf16
                                     ? tile.lows[step % low_planes(Type)][row]
                                     : tile.lows[half][row] << (step % 2 * 4) & 0xF0F0F0F0U;
      strip[row][step % 2 * 2] = __byte_perm(lows, highs, 0x5140);
      strip[row][step % 2 * 2 + 1] = __byte_perm(lows, highs, 0x7362);
    }
    return strip;
  }

  template <class Factors>
  __device__ static void scale(Strip& strip, Factors factor_of_row) {
#pragma unroll
    for (int i = 0; i < 4 * lane_rows; ++i)
      strip[i / 4][i % 4] = multiply_pairs(strip[i / 4][i % 4], factor_of_row(i / 4));
  }

  template <bool Raw, class Visit>
  __device__ void decode_without_table(const Tile& tile, Visit visit) const {
    const std::uint32_t* const part = weights_.side + (tile.side_start + own_lane());
    const auto word = [&](std::ptrdiff_t index) { return __ldg(part + index * lanes); };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Strip strip = join(tile, half, [&](int step, int row) {
        if constexpr (Raw) return word(step * lane_rows + row);
        return highs_in(row < 2 ? tile.codes[step] : word(step), row % 2);
      });
      if constexpr (Defers && Raw)
        scale(strip, [&](int row) { return pair_of_powers(kept_shift - shift_of(row)); });
      if constexpr (!Defers && !Raw) scale(strip, [&](int row) { return factors_[row]; });
      visit(half, strip);
    }
  }

  const Weights& weights_;
  int stride_;
  int tiles_left_;
  std::uint32_t table_;
  const std::byte* planes_;
  const std::uint32_t* start_;
  Words<2> side_;  // where the next tile's part starts and ends
  Words<table_words / lanes> words_;
  Words<2> shifts_;
  Words<lane_rows> factors_;
  int replaced_words_ = 0;
};

}  // namespace perclock::internal::lossless
