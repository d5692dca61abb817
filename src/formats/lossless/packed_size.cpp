#include "formats/lossless/packed_size.hpp"

#include <algorithm>

#include "formats/lossless/image.hpp"
#include "formats/lossless/panel.hpp"

namespace perclock::internal::lossless {
namespace {

Known<Layout> layout_if_packable(const Weight& weight) {
  const bool is_fp8 = weight.format == WeightFormat::fp8;
  if (!is_fp8 && weight.format != WeightFormat::bf16)
    return Unknown{"only bf16 and fp8 are packed"};
  if (weight.shape.size() != 2) return Unknown{"only a matrix is packed"};
  const auto rows = static_cast<std::int64_t>(weight.rows());
  const auto columns = static_cast<std::int64_t>(weight.columns());
  if (!Layout::allows(rows, columns)) return Unknown{"it is empty, or too large to pack"};
  Layout layout{is_fp8 ? DType::e4m3 : DType::bf16, static_cast<int>(rows),
                static_cast<int>(columns)};
  if (!is_fp8) return layout;

  if (weight.scales == nullptr) return Unknown{"its scales are missing or misshapen"};
  const std::uint64_t scales = product(weight.scales->shape);
  if (scales != 1 && weight.scale_rows == scale_block && weight.scale_columns == scale_block) {
    layout.has_block_scales = true;
    layout.scale_count = layout.block_scale_count();
    return layout;
  }
  if (scales != 1 && (scales != weight.rows() || weight.scale_rows != 1))
    return Unknown{"fp8 is packed only with a scale for all, for each row or for each 128×128"};
  const std::vector<std::uint8_t> stored = read_bytes(*weight.scales);
  layout.scale_count = count_scales(std::as_bytes(std::span(stored)), static_cast<int>(scales));
  return layout;
}

Matrix matrix_in(std::span<const std::uint8_t> bytes, const Layout& layout) {
  return {bytes.data(), layout.type, static_cast<std::int64_t>(bytes.size() / layout.row_bytes()),
          layout.columns, layout.columns};
}

Codebook codebook_of(const StoredTensor& codes, const Layout& layout) {
  const BinaryFile file(*codes.file);
  std::vector<std::uint8_t> row(layout.row_bytes());
  return choose_codebook(layout.rows, layout.columns, [&](int index) {
    file.read(codes.offset + index * row.size(), std::as_writable_bytes(std::span(row)));
    return matrix_in(row, layout);
  });
}

}  // namespace

PackedSize::PackedSize(const Weight& weight)
    : weight_(weight), plain_(layout_if_packable(weight)) {}

std::optional<std::uint64_t> PackedSize::panel_bytes() const {
  if (!plain_ || !layout_for(*plain_, 0).is_coded) return std::nullopt;
  return plain_->row_bytes() * tile_rows;
}

void PackedSize::add(std::span<const std::uint8_t> panels) {
  const std::optional<std::uint64_t> step = panel_bytes();
  if (!step) return;
  std::call_once(chosen_,
                 [&] { book_ = std::make_unique<Codebook>(codebook_of(*weight_.codes, *plain_)); });
  for (std::size_t at = 0; at < panels.size(); at += *step) {
    const std::span panel = panels.subspan(at, std::min(*step, panels.size() - at));
    side_words_ += code_panel(matrix_in(panel, *plain_), *book_, nullptr).side.size();
  }
}

Known<std::uint64_t> PackedSize::bytes() const {
  return plain_.transform(
      [&](const Layout& plain) { return layout_for(plain, side_words_).bytes(); });
}

Known<double> PackedSize::share() const {
  const std::uint64_t stored =
      weight_.codes->bytes + (weight_.scales != nullptr ? weight_.scales->bytes : 0);
  return bytes().transform([&](std::uint64_t packed) {
    return static_cast<double>(packed) / static_cast<double>(stored);
  });
}

}  // namespace perclock::internal::lossless
