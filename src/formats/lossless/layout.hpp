#pragma once

// The layout of losslessly packed weights. docs/lossless.md gives the reasons for it.
//
// Every weight is taken as BF16, which holds E4M3 exactly. A row has a *shift*, which is taken off
// the exponents of its weights. That leaves four bits in a weight's high byte, beside its sign.
// Those of four neighbours in a row, a *quad*, make a *pattern*, and a one-byte code picks it from
// a table. The low byte is kept as it is; of E4M3, only its upper half, since the rest is zero.
//
// A *tile* is 32 rows by 64 columns, and the tiles of 32 rows follow each other as a *panel*. A
// tile's part of the *side list* replaces the start of the table, with the patterns that it needs
// and that the table lacks. With too many of those, a tile is *spelt*: it holds its patterns
// themselves, half in place of its codes and half in its part. A tile with a weight that no pattern
// holds is *raw*: its part has the high bytes of its quads without their signs, and no shift
// applies.
//
// Weights that coding would not shrink are *plain*: row-major, as they came.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "perclock/types.hpp"

namespace perclock::internal::lossless {

inline constexpr int tile_rows = 32;
inline constexpr int tile_columns = 64;

// A lane holds 16 quads of a tile: four rows at each of four steps of an MMA.
inline constexpr int lanes = 32;
inline constexpr int lane_rows = 4;
inline constexpr int tile_steps = 4;
inline constexpr int tile_quads = lanes * tile_steps * lane_rows;

__host__ __device__ constexpr int row_of(int lane, int own_row) {
  return own_row / 2 * 16 + lane / 4 * 2 + own_row % 2;
}
__host__ __device__ constexpr int column_of(int lane, int step) {
  return step / 2 * 32 + lane % 4 * 8 + step % 2 * 4;
}

// A tile holds three planes:
//   codes  bytes [lane][step][own row]
//   signs  words [lane][step / 2]: a byte for each weight of a quad, with a bit at `sign_bit`
//   lows   words [step][lane][own row], with a byte for each weight. E4M3 has [step / 2], and the
//          even step in the upper half of each byte.
inline constexpr int signs_offset = tile_quads;
inline constexpr int lows_offset = signs_offset + tile_quads / 2;

__host__ __device__ constexpr int sign_bit(int step, int own_row) {
  return 7 - (step % 2 * lane_rows + own_row);
}
__host__ __device__ constexpr int low_planes(DType type) { return type == DType::bf16 ? 4 : 2; }
__host__ __device__ constexpr int tile_bytes(DType type) {
  return lows_offset + low_planes(type) * lanes * 16;
}

/// A word of the table or of the side list holds two patterns: the even code's in the lower half of
/// each byte.
inline constexpr int table_codes = 256;
inline constexpr int table_words = table_codes / 2;
inline constexpr std::uint32_t pattern_mask = 0x0F0F0F0F;

// The length of a tile's part tells its kind; a coded tile's is shorter than either of these.
//   spelt  words [step][lane], with the patterns of own rows 2 and 3. The codes have 0 and 1.
//   raw    words [step][own row][lane]
inline constexpr int spelt_words = tile_steps * lanes;
static_assert(spelt_words == table_words);
inline constexpr int raw_words = tile_quads;

/// A kernel puts a shift back by multiplying by 2 to its power, which BF16 must hold.
inline constexpr int largest_shift = 127;

/// Where the parts of one image lie, in bytes. The tiles, or the plain weights, come first.
struct Layout {
  static constexpr std::int64_t largest_extent = std::int64_t{1} << 24U;
  static constexpr std::int64_t most_elements = std::int64_t{1} << 34U;  // for 32-bit starts

  static constexpr bool allows(std::int64_t rows, std::int64_t columns) {
    return std::min(rows, columns) >= 1 && std::max(rows, columns) <= largest_extent &&
           rows * columns <= most_elements;
  }

  DType type = DType::bf16;  ///< or e4m3
  int rows = 0;
  int columns = 0;
  int scale_count = 0;  ///< of floats. E4M3 has one for each row, or one if they are all the same
  bool is_coded = false;
  std::size_t side_words = 0;

  Layout plain() const { return {type, rows, columns, scale_count}; }

  int panels() const { return (rows + tile_rows - 1) / tile_rows; }
  int depth() const { return (columns + tile_columns - 1) / tile_columns; }
  std::size_t tiles() const { return static_cast<std::size_t>(panels()) * depth(); }
  std::size_t row_bytes() const { return std::size_t{type == DType::bf16 ? 2U : 1U} * columns; }

  std::size_t scales() const {
    if (is_coded) return tiles() * tile_bytes(type);
    return scale_count == 0 ? row_bytes() * rows : (row_bytes() * rows + 3) / 4 * 4;
  }

  // Only coded weights have these. A tile's part of the side list ends at the next tile's start.
  std::size_t table() const { return scales() + sizeof(float) * scale_count; }
  std::size_t starts() const { return table() + sizeof(std::uint32_t) * table_words; }
  std::size_t shifts() const { return starts() + sizeof(std::uint32_t) * (tiles() + 1); }
  std::size_t side() const { return shifts() + std::size_t{tile_rows} * panels(); }

  std::size_t bytes() const {
    return is_coded ? side() + sizeof(std::uint32_t) * side_words : table();
  }
};

}  // namespace perclock::internal::lossless
