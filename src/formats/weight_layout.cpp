#include "formats/weight_layout.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

// ModelOpt's padding_strategy can pad the columns of scales to a multiple of this.
constexpr std::uint64_t padded_scale_columns = 16;

bool fits_layout(ScaleLayout layout, const ScaleGrid& stored, std::uint64_t rows,
                 std::uint64_t blocks) {
  const ScaleGrid least{rows, blocks, layout};
  return stored.rows == least.padded_rows() &&
         (stored.columns == least.padded_columns() ||
          stored.columns == round_up(blocks, padded_scale_columns));
}

// Of two neighbouring blocks, the one with the larger scale tends to have the smaller codes, since
// its largest value set that scale. This holds only if the scales are read in their true layout.
// A paired sign test over the first rows compares the two layouts. It answers only beyond six
// standard deviations, which chance does less than once in 10^7 times.
std::optional<ScaleLayout> layout_shown_by_codes(const Weight& weight, const ScaleGrid& stored) {
  constexpr std::uint64_t most_blocks = 8192;
  constexpr std::uint64_t most_tile_row_bytes = std::uint64_t{1} << 22U;
  const std::uint64_t blocks = weight.columns() / weight.scale_columns;
  const std::uint64_t block_bytes = bytes_of(weight.element, weight.scale_columns);
  const std::uint64_t tile_row_bytes = ScaleGrid::tile_rows * stored.columns;
  if (weight.codes->bytes == 0 || tile_row_bytes > most_tile_row_bytes || block_bytes > 128)
    return std::nullopt;
  const std::uint64_t rows =
      std::min({weight.matrix_rows(), ScaleGrid::tile_rows, divide_up(most_blocks, blocks)});
  const std::vector<std::uint8_t> codes = read_bytes(*weight.codes, 0, rows * blocks * block_bytes);
  const std::vector<std::uint8_t> scales = read_bytes(*weight.scales, 0, tile_row_bytes);

  const auto size_of_codes = [&](std::uint64_t block) {
    unsigned sum = 0;
    for (const unsigned byte : std::span(codes).subspan(block * block_bytes, block_bytes))
      sum += weight.element == DType::e2m1 ? (byte & 7U) + (byte >> 4U & 7U) : byte & 0x7FU;
    return sum;
  };
  const auto sign = [](unsigned a, unsigned b) {
    return static_cast<int>(a > b) - static_cast<int>(a < b);
  };
  double lead = 0;  // of tiles over rows
  double variance = 0;
  for (std::uint64_t row = 0; row < rows; ++row) {
    for (std::uint64_t column = 0; column + 1 < blocks; column += 2) {
      const auto rise_in = [&](ScaleLayout layout) {
        const std::size_t at = ScaleGrid{stored.rows, stored.columns, layout}.offset(row, column);
        return sign(scales[at + 1], scales[at]);
      };
      const std::uint64_t block = row * blocks + column;
      const int vote = sign(size_of_codes(block), size_of_codes(block + 1)) *
                       (rise_in(ScaleLayout::tiles_128x4) - rise_in(ScaleLayout::rows));
      lead += vote;
      variance += vote * vote;
    }
  }
  if (std::abs(lead) <= 6 * std::sqrt(variance)) return std::nullopt;
  return lead > 0 ? ScaleLayout::tiles_128x4 : ScaleLayout::rows;
}

std::string advice_for(const char* argument, const char* key) {
  return formatted("pass {}= to nvfp4.load, or set {} in config.json's quantization_config",
                   argument, key);
}

Known<ScaleLayout> scale_layout_of(const Weight& weight, const ScaleGrid& stored,
                                   const Layer& layer, std::optional<ScaleLayout> stated) {
  const auto fits = [&](ScaleLayout layout) {
    if (layout == ScaleLayout::rows ? weight.scales->shape.size() < weight.shape.size()
                                    : weight.is_transposed)
      return false;
    return fits_layout(layout, stored, weight.matrix_rows(),
                       weight.columns() / weight.scale_columns);
  };
  if (!stated) stated = layer.config().scale_layout;
  if (stated) {
    if (fits(*stated)) return *stated;
    return Unknown{formatted("{}, which does not fit the scale layout {}", describe(*weight.scales),
                             in_quotes(name_of(*stated)))};
  }
  if (fits(ScaleLayout::rows) != fits(ScaleLayout::tiles_128x4))
    return fits(ScaleLayout::rows) ? ScaleLayout::rows : ScaleLayout::tiles_128x4;
  if (!fits(ScaleLayout::rows))
    return Unknown{describe(*weight.scales) + ", which fits no scale layout"};

  const std::string advice = advice_for("scale_layout", "checkpoint_weight_scale_layout");
  const std::optional<ScaleLayout> shown = layout_shown_by_codes(weight, stored);
  // ModelOpt writes the same metadata whether or not it swizzled the scales.
  const bool may_be_either = layer.config().is_in_metadata || layer.marker() != nullptr;
  if (may_be_either && !layer.has_comfy_quant()) {
    if (shown) return *shown;
    return Unknown{
        "its file's metadata allows scales in rows or in 128x4 tiles, and its codes do "
        "not show which; " +
        advice};
  }
  const ScaleLayout usual = layer.has_comfy_quant() ? ScaleLayout::tiles_128x4 : ScaleLayout::rows;
  if (!shown || shown == usual) return usual;
  return Unknown{formatted("its codes match its scales in the layout {}, but {}; {}",
                           in_quotes(name_of(*shown)),
                           layer.has_comfy_quant() ? "its comfy_quant marker means 128x4 tiles"
                                                   : "nothing marks them as swizzled",
                           advice)};
}

Known<NibbleOrder> nibble_order_of(const Layer& layer, std::optional<NibbleOrder> stated) {
  if (stated) return *stated;
  if (const std::optional<bool> is_high = layer.config().high_nibble_first)
    return *is_high ? NibbleOrder::high_first : NibbleOrder::low_first;
  if (layer.has_comfy_quant()) return NibbleOrder::high_first;
  if (layer.marker() == nullptr || layer.config().is_in_metadata) return NibbleOrder::low_first;
  return Unknown{
      "its file's _quantization_metadata does not settle the layout of a byte: files for ComfyUI "
      "have the high nibble first, and ModelOpt's the low; " +
      advice_for("nibble_order", "swap_weight_nibbles")};
}

}  // namespace

bool holds_block_scales(std::uint64_t stored_rows, std::uint64_t stored_columns, std::uint64_t rows,
                        std::uint64_t blocks) {
  return fits_layout(ScaleLayout::rows, {stored_rows, stored_columns}, rows, blocks) ||
         fits_layout(ScaleLayout::tiles_128x4, {stored_rows, stored_columns}, rows, blocks);
}

std::optional<std::string> settle_layout(Weight& weight, const Layer& layer,
                                         const StatedLayout& stated) {
  std::vector<std::string> reasons;
  if (weight.element == DType::e2m1) {
    if (const Known<NibbleOrder> order = nibble_order_of(layer, stated.nibbles)) {
      weight.nibble_order = *order;
    } else {
      reasons.push_back(order.reason());
    }
  }
  if (weight.scale_grid) {
    if (const auto layout = scale_layout_of(weight, *weight.scale_grid, layer, stated.scales)) {
      weight.scale_grid->layout = *layout;
    } else {
      reasons.push_back(layout.reason());
    }
  }
  if (reasons.empty()) return std::nullopt;
  return joined(reasons, "; ");
}

std::uint64_t matrix_bytes(const Weight& weight) {
  return weight.matrix_rows() * bytes_of(weight.element, weight.columns());
}

void read_along_k(const Weight& weight, const BinaryFile& file, std::uint64_t first,
                  std::span<std::uint8_t> out) {
  if (!weight.is_transposed) {
    file.read(weight.codes->offset + first, std::as_writable_bytes(out));
    return;
  }
  // Transposes a chunk of stored rows at a time, so that each write fills a cache line.
  constexpr std::uint64_t chunk_rows = 64;
  const std::uint64_t rows = weight.matrix_rows();
  const std::uint64_t row_bytes = bytes_of(weight.element, weight.columns());
  std::vector<std::uint8_t> chunk;
  for (std::uint64_t matrix = 0; matrix < out.size(); matrix += rows * row_bytes) {
    for (std::uint64_t k = 0; k < row_bytes; k += chunk_rows) {
      const std::uint64_t width = std::min(chunk_rows, row_bytes - k);
      chunk.resize(width * rows);
      file.read(weight.codes->offset + first + matrix + k * rows,
                std::as_writable_bytes(std::span(chunk)));
      for (std::uint64_t row = 0; row < rows; ++row) {
        for (std::uint64_t i = 0; i < width; ++i)
          out[matrix + row * row_bytes + k + i] = chunk[i * rows + row];
      }
    }
  }
}

std::vector<std::uint8_t> read_codes(const Weight& weight) {
  std::vector<std::uint8_t> codes(weight.codes->bytes);
  read_along_k(weight, BinaryFile(*weight.codes->file), 0, codes);
  if (weight.nibble_order == NibbleOrder::high_first) {
    for (std::uint8_t& pair : codes) pair = static_cast<std::uint8_t>(pair << 4U | pair >> 4U);
  }
  return codes;
}

std::vector<std::uint8_t> read_block_scales(const Weight& weight) {
  const std::uint64_t blocks = weight.columns() / weight.scale_columns;
  std::vector<std::uint8_t> scales(weight.rows() * blocks);
  if (scales.empty() || !weight.scale_grid) return scales;
  const ScaleGrid& grid = *weight.scale_grid;
  const std::vector<std::uint8_t> stored = read_bytes(*weight.scales);
  for (std::uint64_t row = 0; row < weight.rows(); ++row) {
    const std::uint64_t matrix = row / weight.matrix_rows() * grid.bytes();
    const std::uint64_t own_row = row % weight.matrix_rows();
    for (std::uint64_t column = 0; column < blocks; ++column) {
      scales[row * blocks + column] =
          stored[matrix + (weight.is_transposed ? column * grid.rows + own_row
                                                : grid.offset(own_row, column))];
    }
  }
  return scales;
}

}  // namespace perclock::internal
