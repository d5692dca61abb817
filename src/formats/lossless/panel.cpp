#include "formats/lossless/panel.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "formats/lossless/rows.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr int tile_weights = tile_rows * tile_columns;
constexpr std::uint32_t sign_mask = 0x80808080;

using Bits = std::array<std::uint16_t, tile_weights>;  // row-major
using Quads = std::array<std::uint32_t, tile_quads>;   // likewise, with a byte for each weight
using Codes = std::array<std::uint8_t, tile_quads>;

constexpr int quad_of(int lane, int step, int lane_row) {
  return (row_of(lane, lane_row) * tile_columns + column_of(lane, step)) / 4;
}

// Padding repeats a weight, which seldom adds an exception. It meets zeros, so it must be finite.
void read_tile(const Matrix& rows, std::int64_t column, Bits& bits) {
  const auto width = std::min<std::int64_t>(tile_columns, rows.columns - column);
  for (std::int64_t row = 0; row < tile_rows; ++row) {
    std::uint16_t* const line = &bits[row * tile_columns];
    read_bits(rows, std::min(row, rows.rows - 1), column, {line, line + width});
    if (width == tile_columns) continue;
    constexpr std::uint16_t exponent = 0x7F80;
    std::fill(line + width, line + tile_columns, (line[0] & exponent) == exponent ? 0 : line[0]);
  }
}

Quads bytes_at(const Bits& bits, unsigned first_bit) {
  std::array<std::uint8_t, tile_weights> bytes;
  for (int i = 0; i < tile_weights; ++i) bytes[i] = bits[i] >> first_bit;
  return std::bit_cast<Quads>(bytes);
}

// The fewest low codes (an even number) to reassign, so that each exception and each quad that used
// one of them gets its own.
std::optional<int> replaced_codes(const Codes& codes) {
  for (int replaced = 0; replaced < table_codes;) {
    const auto last = static_cast<std::uint8_t>(std::max(replaced, 1) - 1);
    std::uint16_t needed = 0;
    for (const std::uint8_t code : codes) needed += static_cast<std::uint16_t>(code <= last);
    if (std::cmp_less_equal(needed, replaced)) return replaced;
    replaced = needed + needed % 2;
  }
  return std::nullopt;
}

void store_fixed_width(const Quads& highs, Codes& codes, std::vector<std::uint32_t>& side) {
  for (int i = 0; i < fixed_width_words; ++i) {
    const auto quad = [&](int lane_row) { return quad_of(i % lanes, i / lanes, lane_row); };
    const auto word = [&](int even_row) {
      return (highs[quad(even_row)] & pattern_mask) | (highs[quad(even_row + 1)] & pattern_mask)
                                                          << 4U;
    };
    for (int byte = 0; byte < lane_rows; ++byte) codes[quad(byte)] = word(0) >> (8 * byte);
    side.push_back(word(2));
  }
}

void code_quads(const Quads& highs, const Codebook& book, Codes& codes,
                std::vector<std::uint32_t>& side) {
  std::array<std::uint16_t, tile_quads> patterns;
  for (int i = 0; i < tile_quads; ++i) patterns[i] = compact(highs[i] & pattern_mask);
  const std::uint8_t* const known = book.codes.data();
  for (int i = 0; i < tile_quads; ++i) codes[i] = known[patterns[i]];
  const std::optional<int> replaced = replaced_codes(codes);
  if (!replaced) {
    store_fixed_width(highs, codes, side);
    return;
  }

  const std::size_t first = side.size();
  side.resize(first + *replaced / 2);
  for (int i = 0, code = 0; i < tile_quads; ++i) {
    if (std::cmp_greater_equal(codes[i], *replaced)) continue;
    side[first + code / 2] |= spread(patterns[i]) << (code % 2 * 4);
    codes[i] = code++;
  }
}

void store_raw(const Quads& highs, std::vector<std::uint32_t>& side) {
  for (int i = 0; i < raw_words; ++i) {
    const int quad = i / lanes;
    side.push_back(highs[quad_of(i % lanes, quad / lane_rows, quad % lane_rows)] & ~sign_mask);
  }
}

template <DType Type>
void write_planes(const Codes& codes, const Quads& highs, const Quads& lows, std::byte* tile) {
  constexpr int steps_per_plane = tile_steps / low_planes(Type);
  for (int lane = 0; lane < lanes; ++lane) {
    std::array<std::uint8_t, std::size_t{tile_steps} * lane_rows> own_codes;
    std::array<std::uint32_t, 2> signs{};
    std::array<std::array<std::uint32_t, lane_rows>, low_planes(Type)> lane_lows{};
    const int first = quad_of(lane, 0, 0);
#pragma GCC unroll 16
    for (int i = 0; i < tile_steps * lane_rows; ++i) {
      const int step = i / lane_rows;
      const int row = i % lane_rows;
      const int quad = first + quad_of(0, step, row);
      own_codes[i] = codes[quad];
      signs[step / 2] |= (highs[quad] & sign_mask) >> (7 - sign_bit(step, row));
      lane_lows[step / steps_per_plane][row] |= lows[quad] >> (step % steps_per_plane * 4);
    }
    const auto put = [&](std::size_t offset, const auto& own) {
      std::memcpy(tile + offset + lane * sizeof own, own.data(), sizeof own);
    };
    put(0, own_codes);
    put(signs_offset, signs);
    for (std::size_t plane = 0; plane < lane_lows.size(); ++plane)
      put(lows_offset + plane * lanes * sizeof lane_lows[0], lane_lows[plane]);
  }
}

}  // namespace

CodedPanel code_panel(const Matrix& rows, const Codebook& book, std::byte* tiles) {
  CodedPanel panel;
  for (std::int64_t row = 0; row < tile_rows; ++row)
    panel.shifts[row] =
        shift_for(mean_exponent_of(rows, std::min(row, rows.rows - 1)), book.shift_offset);

  Bits bits;
  Bits shifted;
  Codes codes{};
  for (std::int64_t column = 0; column < rows.columns; column += tile_columns) {
    read_tile(rows, column, bits);
    bool fits = true;
    for (std::size_t row = 0; row < tile_rows; ++row) {
      fits &= shift_down(std::span(bits).subspan(row * tile_columns, tile_columns),
                         panel.shifts[row], &shifted[row * tile_columns]);
    }
    const Bits& kept = fits ? shifted : bits;
    const Quads highs = bytes_at(kept, 8);
    if (fits) {
      code_quads(highs, book, codes, panel.side);
    } else {
      store_raw(highs, panel.side);
    }
    panel.ends.push_back(panel.side.size());
    if (tiles == nullptr) continue;
    const auto write =
        rows.dtype == DType::bf16 ? write_planes<DType::bf16> : write_planes<DType::e4m3>;
    write(codes, highs, bytes_at(kept, 0), tiles);
    tiles += tile_bytes(rows.dtype);
  }
  return panel;
}

}  // namespace perclock::internal::lossless
