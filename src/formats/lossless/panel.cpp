#include "formats/lossless/panel.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "formats/lossless/rows.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr int tile_weights = tile_rows * tile_columns;

using Bits =
    std::array<std::uint16_t, tile_weights>;  // row-major, with the quads of each k-step gathered
using Quads = std::array<std::uint32_t, tile_quads>;  // likewise, with a byte for each weight
using Codes = std::array<std::uint8_t, tile_quads>;

constexpr int quad_of(int lane, int quad, int lane_row) {
  return (row_of(lane, lane_row) * tile_columns + first_column_of(lane)) / 4 + quad;
}

void read_tile(const Matrix& rows, std::int64_t column, Bits& bits) {
  const auto width = std::min<std::int64_t>(tile_columns, rows.columns - column);
  for (std::int64_t row = 0; row < tile_rows; ++row) {
    std::uint16_t* const line = &bits[row * tile_columns];
    read_bits(rows, std::min(row, rows.rows - 1), column, {line, line + width});
    if (width < tile_columns) std::fill(line + width, line + tile_columns, padding_after(line[0]));
  }
  gather_quads(bits);
}

Quads bytes_at(const Bits& bits, unsigned first_bit) {
  std::array<std::uint8_t, tile_weights> bytes;
  for (int i = 0; i < tile_weights; ++i) bytes[i] = bits[i] >> first_bit;
  return std::bit_cast<Quads>(bytes);
}

void store_fixed_width(const Quads& highs, Codes& codes, std::vector<std::uint32_t>& side) {
  for (int i = 0; i < fixed_width_words; ++i) {
    const auto quad = [&](int lane_row) { return quad_of(i % lanes, i / lanes, lane_row); };
    const auto word = [&](int even_row) {
      return pattern_pair(highs[quad(even_row)], highs[quad(even_row + 1)]);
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
  const int replaced = replaced_codes([&](int last) {
    std::uint16_t count = 0;
    for (const std::uint8_t code : codes)
      count += static_cast<std::uint16_t>(code <= static_cast<std::uint8_t>(last));
    return count;
  });
  if (replaced == table_codes) {
    store_fixed_width(highs, codes, side);
    return;
  }

  const std::size_t first = side.size();
  side.resize(first + replaced / 2);
  for (int lane = 0, code = 0; lane < lanes && code < replaced; ++lane) {
#pragma GCC unroll 16
    for (int i = 0; i < step_quads * lane_rows; ++i) {
      const int quad = quad_of(lane, 0, 0) + quad_of(0, i / lane_rows, i % lane_rows);
      if (std::cmp_greater_equal(codes[quad], replaced)) continue;
      side[first + code / 2] |= spread(patterns[quad]) << (code % 2 * 4);
      codes[quad] = code++;
    }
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
  constexpr int plane_rows = lane_rows / low_planes(Type);
  for (int lane = 0; lane < lanes; ++lane) {
    std::array<std::uint8_t, std::size_t{step_quads} * lane_rows> own_codes;
    std::array<std::uint32_t, 2> signs{};
    std::array<std::array<std::uint32_t, step_quads>, low_planes(Type)> lane_lows{};
    const int first = quad_of(lane, 0, 0);
#pragma GCC unroll 16
    for (int i = 0; i < step_quads * lane_rows; ++i) {
      const int quad = i / lane_rows;
      const int row = i % lane_rows;
      const int at = first + quad_of(0, quad, row);
      own_codes[i] = codes[at];
      signs[quad / 2] |= (highs[at] & sign_mask) >> (7 - sign_bit(quad, row));
      lane_lows[row / plane_rows][quad] |= lows[at] >> (row % plane_rows * 4);
    }
    const auto put = [&](int offset, const auto& own) {
      std::memcpy(tile + offset, &own, sizeof own);
    };
    put(lane_offset(lane), own_codes);
    put(sign_word_offset(lane, 0), signs[0]);
    put(sign_word_offset(lane, 2), signs[1]);
    for (int plane = 0; plane < low_planes(Type); ++plane)
      put(lows_offset + plane * plane_bytes + lane_offset(lane), lane_lows[plane]);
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
      codes = {};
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
