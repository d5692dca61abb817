#pragma once

// The layout of losslessly packed weights. docs/reference/kernels.md gives the reasons for it.
//
// Every weight is treated as BF16, which holds E4M3 exactly. Each row has a *shift*, which is
// subtracted from its exponents. That leaves a sign and four exponent bits in a weight's high byte.
// A *quad* is the four weights of a row that a lane gives an MMA, and its 16 such bits are a
// *pattern*. A one-byte code looks the pattern up in a table. The low byte is stored as is; E4M3
// needs only its upper half.
//
// A *tile* is 32 rows by 64 columns. A *panel* is the consecutive tiles of 32 rows. About 3% of
// patterns are *exceptions*, which the table lacks. The *side list* has a segment of them for each
// tile. A warp writes that over the table's rarest entries before it decodes the tile, so an
// exception needs no index and no branch. The MMA also gets the true weight: a correction added
// afterwards would turn an infinite activation into a NaN.
//
// A tile with too many exceptions has *fixed-width* exponents, which make FP8 larger than it was:
// half of its patterns replace its codes, and half are in its segment. A tile is *raw* if some
// exponent is out of the shift's range: its segment has the high bytes, unsigned and unshifted.
//
// Weights that coding would not shrink are *plain*: uncompressed and row-major.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/names.hpp"
#include "perclock/types.hpp"

namespace perclock::internal::lossless {

inline constexpr int tile_rows = 32;
inline constexpr int tile_columns = 64;

// A tile is cut into 32 *lanes*: a k-step of four rows each, which is four quads of every row. The
// mma kernel's lanes load those. wgmma's lanes each take one quad of every step, through ldmatrix.
inline constexpr int lanes = 32;
inline constexpr int lane_rows = 4;
inline constexpr int step_quads = 4;
inline constexpr int tile_steps = 4;
inline constexpr int tile_quads = lanes * step_quads * lane_rows;

__host__ __device__ constexpr int row_of(int lane, int lane_row) {
  return lane_row / 2 * 16 + lane / 4 * 2 + lane_row % 2;
}
__host__ __device__ constexpr int first_column_of(int lane) { return lane % tile_steps * 16; }
__host__ __device__ constexpr int column_of(int lane, int quad, int weight) {
  return first_column_of(lane) + 2 * quad + weight % 2 + weight / 2 * 8;
}

// Code calls the high and low bytes `highs` and `lows`. A tile holds three planes:
//   codes  bytes [lane][quad][lane row]
//   signs  words [lane / 8][quad / 2][lane % 8], with a byte for each weight; see `sign_bit`
//   lows   words [lane row][lane][quad], with a byte for each weight. E4M3 has [lane row / 2],
//          and the even row in the upper half of each byte.
// In the codes and the lows, the lanes are swizzled, so that wgmma's loads have no bank conflicts.
inline constexpr int signs_offset = tile_quads;
inline constexpr int lows_offset = signs_offset + tile_quads / 2;
inline constexpr int plane_bytes = lanes * 16;

/// Of a lane's 16 bytes, in the codes or in a plane of the lows.
__host__ __device__ constexpr int lane_offset(int lane) { return (lane ^ lane / 8) * 16; }
__host__ __device__ constexpr int sign_word_offset(int lane, int quad) {
  return signs_offset + (lane / 8 * 16 + lane % 8) * 4 + quad / 2 * 32;
}
__host__ __device__ constexpr int sign_bit(int quad, int lane_row) {
  return 7 - (quad % 2 * lane_rows + lane_row);
}
__host__ __device__ constexpr int low_planes(DType type) { return type == DType::bf16 ? 4 : 2; }
__host__ __device__ constexpr int tile_bytes(DType type) {
  return lows_offset + low_planes(type) * plane_bytes;
}

/// A word of the table or of the side list holds two patterns: the even code's in the lower half of
/// each byte.
inline constexpr int table_codes = 256;
inline constexpr int table_words = table_codes / 2;
inline constexpr std::uint32_t pattern_mask = 0x0F0F0F0F;

// A segment's length identifies the tile's kind. A coded tile's is shorter than either of these.
//   fixed-width  words [quad][lane], with the patterns of lane rows 2 and 3; `codes` has 0 and 1
//   raw          words [quad][lane row][lane]
inline constexpr int fixed_width_words = step_quads * lanes;
static_assert(fixed_width_words == table_words);
inline constexpr int raw_words = tile_quads;

/// A kernel undoes a shift by multiplying by 2^shift, which must fit in BF16.
inline constexpr int largest_shift = 127;

/// E4M3 may have a scale for each square block of this size. An image holds them as floats
/// [panel][block along K][row % 2], since a panel of experts interleaves two matrices' rows.
inline constexpr int scale_block = 128;
inline constexpr int block_tiles = scale_block / tile_columns;

__host__ __device__ constexpr int scale_blocks(int extent) {
  return (extent + scale_block - 1) / scale_block;
}

/// Each has kernels of its own.
enum class Kind : std::uint8_t { bf16, fp8, fp8_block };
constexpr auto names(Kind /*tag*/) { return name_list("lossless", "fp8", "fp8_block"); }

__host__ __device__ constexpr DType type_of(Kind kind) {
  return kind == Kind::bf16 ? DType::bf16 : DType::e4m3;
}

/// The byte offsets of an image's sections. The tiles, or the plain weights, come first.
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
  int scale_count = 0;  ///< of floats. E4M3 has one for all, for each row, or for each block
  bool has_block_scales = false;
  bool is_coded = false;
  std::size_t side_words = 0;

  Layout plain() const { return {type, rows, columns, scale_count, has_block_scales}; }

  Kind kind() const {
    if (type == DType::bf16) return Kind::bf16;
    return has_block_scales ? Kind::fp8_block : Kind::fp8;
  }

  int panels() const { return (rows + tile_rows - 1) / tile_rows; }
  int k_tiles() const { return (columns + tile_columns - 1) / tile_columns; }
  std::size_t tiles() const { return static_cast<std::size_t>(panels()) * k_tiles(); }
  int block_scale_count() const { return panels() * scale_blocks(columns) * 2; }
  std::size_t row_bytes() const { return std::size_t{type == DType::bf16 ? 2U : 1U} * columns; }

  std::size_t scales() const {
    if (is_coded) return tiles() * tile_bytes(type);
    if (scale_count == 0) return row_bytes() * rows;
    const std::size_t unit = sizeof(float) * (has_block_scales ? 2 : 1);
    return (row_bytes() * rows + unit - 1) / unit * unit;
  }

  // Only coded weights have these. A tile's side-list segment ends at the next tile's start.
  std::size_t table() const { return scales() + sizeof(float) * scale_count; }
  std::size_t starts() const { return table() + sizeof(std::uint32_t) * table_words; }
  std::size_t shifts() const { return starts() + sizeof(std::uint32_t) * (tiles() + 1); }
  std::size_t side() const { return shifts() + std::size_t{tile_rows} * panels(); }

  std::size_t bytes() const {
    return is_coded ? side() + sizeof(std::uint32_t) * side_words : table();
  }
};

}  // namespace perclock::internal::lossless
