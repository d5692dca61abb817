#include <algorithm>
#include <array>
#include <cstring>

#include "base/parallel.hpp"
#include "formats/lossless/e4m3.hpp"
#include "formats/lossless/image.hpp"

namespace perclock::internal::lossless {
namespace {

class CodedTile {
 public:
  CodedTile(const Layout& layout, const std::byte* bytes, const std::uint32_t* side,
            std::size_t index)
      : type_(layout.type),
        planes_(reinterpret_cast<const std::uint8_t*>(bytes) + index * tile_bytes(type_)),
        table_(words_at(bytes + layout.table())),
        shifts_(reinterpret_cast<const std::uint8_t*>(bytes + layout.shifts()) +
                index / layout.k_tiles() * tile_rows) {
    const std::uint32_t* const start = words_at(bytes + layout.starts()) + index;
    side_ = (side != nullptr ? side : words_at(bytes + layout.side())) + start[0];
    side_words_ = static_cast<int>(start[1] - start[0]);
  }

  std::array<std::uint16_t, 4> weights_of(int lane, int quad, int lane_row) const {
    const std::uint32_t highs = highs_of(lane, quad, lane_row);
    const unsigned shift = side_words_ == raw_words ? 0 : shifts_[row_of(lane, lane_row)];
    const int plane = type_ == DType::bf16 ? lane_row : lane_row / 2;

    std::array<std::uint16_t, 4> bits{};
    for (int i = 0; i < 4; ++i) {
      unsigned low = planes_[lows_offset + plane * plane_bytes + lane_offset(lane) + quad * 4 + i];
      if (type_ == DType::e4m3) low = low << (lane_row % 2 * 4) & 0xF0U;
      const unsigned magnitude = (highs >> (8 * i) & 0xFFU) << 8U | low;
      const unsigned signs = planes_[sign_word_offset(lane, quad) + i];
      bits[i] = (magnitude == 0 ? 0 : magnitude + (shift << 7U)) |
                (signs >> sign_bit(quad, lane_row)) << 15U;
    }
    return bits;
  }

 private:
  std::uint32_t highs_of(int lane, int quad, int lane_row) const {
    if (side_words_ == raw_words) return side_[(quad * lane_rows + lane_row) * lanes + lane];
    std::uint32_t codes = 0;
    std::memcpy(&codes, planes_ + lane_offset(lane) + sizeof codes * quad, sizeof codes);
    if (side_words_ == fixed_width_words)
      return (lane_row < 2 ? codes : side_[quad * lanes + lane]) >> (lane_row % 2 * 4) &
             pattern_mask;
    const auto code = static_cast<int>(codes >> (8 * lane_row) & 0xFFU);
    return (code / 2 < side_words_ ? side_ : table_)[code / 2] >> (code % 2 * 4) & pattern_mask;
  }

  static const std::uint32_t* words_at(const std::byte* bytes) {
    return reinterpret_cast<const std::uint32_t*>(bytes);
  }

  DType type_;
  const std::uint8_t* planes_;
  const std::uint32_t* table_;
  const std::uint8_t* shifts_;
  const std::uint32_t* side_;
  int side_words_;
};

void unpack_tile(const Layout& layout, const CodedTile& tile, std::size_t index, std::byte* out) {
  const auto first_row = static_cast<int>(index / layout.k_tiles()) * tile_rows;
  const auto first_column = static_cast<int>(index % layout.k_tiles()) * tile_columns;
  for (int i = 0; i < tile_quads; ++i) {
    const int lane = i / (step_quads * lane_rows);
    const int quad = i / lane_rows % step_quads;
    const int row = first_row + row_of(lane, i % lane_rows);
    if (row >= layout.rows) continue;
    std::byte* const line = out + row * layout.row_bytes();
    for (int weight = 0; const std::uint16_t bits : tile.weights_of(lane, quad, i % lane_rows)) {
      const int column = first_column + column_of(lane, quad, weight++);
      if (column >= layout.columns) break;
      if (layout.type == DType::bf16) {
        std::memcpy(line + sizeof bits * column, &bits, sizeof bits);
      } else {
        line[column] = std::byte{narrow_to_e4m3(bits)};
      }
    }
  }
}

}  // namespace

void unpack_image(const Layout& layout, const std::byte* bytes, void* out,
                  const std::uint32_t* side) {
  if (!layout.is_coded) {
    std::memcpy(out, bytes, layout.row_bytes() * layout.rows);
    return;
  }
  const std::size_t k_tiles = layout.k_tiles();
  in_parallel(layout.panels(), layout.bytes(), [&](std::size_t panel) {
    for (std::size_t tile = panel * k_tiles; tile < (panel + 1) * k_tiles; ++tile)
      unpack_tile(layout, {layout, bytes, side, tile}, tile, static_cast<std::byte*>(out));
  });
}

}  // namespace perclock::internal::lossless
