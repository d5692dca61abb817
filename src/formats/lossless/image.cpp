#include "formats/lossless/image.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "formats/lossless/panel.hpp"
#include "formats/minifloat.hpp"

namespace perclock::internal::lossless {
namespace {

Matrix rows_of(Matrix weights, std::int64_t first, std::int64_t most) {
  const std::int64_t element_bytes = weights.dtype == DType::bf16 ? 2 : 1;
  weights.data =
      static_cast<const std::byte*>(weights.data) + first * weights.row_stride * element_bytes;
  weights.rows = std::min(most, weights.rows - first);
  return weights;
}

void put_scales(const Image& image, const Scales& scales) {
  const Layout& layout = image.layout;
  if (layout.scale_count == 0) return;
  std::memcpy(image.bytes.get() + layout.scales(), scales.values.data(),
              sizeof(float) * layout.scale_count);
}

void put_side_list(const Image& image, const std::vector<CodedPanel>& panels) {
  std::byte* const bytes = image.bytes.get();
  auto* const side = reinterpret_cast<std::uint32_t*>(bytes + image.layout.side());
  auto* start = reinterpret_cast<std::uint32_t*>(bytes + image.layout.starts());
  auto* shifts = reinterpret_cast<std::uint8_t*>(bytes + image.layout.shifts());
  *start = 0;
  for (const CodedPanel& panel : panels) {
    const std::uint32_t first = *start;
    std::ranges::copy(panel.side, side + first);
    for (const std::uint32_t end : panel.ends) *++start = first + end;
    shifts = std::ranges::copy(panel.shifts, shifts).out;
  }
}

Image plain_image(const Matrix& weights, const Scales& scales) {
  const Layout layout = plain_layout(weights, scales);
  Image image{layout, allocate_bytes(layout.bytes())};
  std::byte* to = image.bytes.get();
  for (int row = 0; row < layout.rows; ++row, to += layout.row_bytes())
    std::memcpy(to, rows_of(weights, row, 1).data, layout.row_bytes());
  std::fill(to, image.bytes.get() + layout.scales(), std::byte{});
  put_scales(image, scales);
  if (layout.type == DType::e4m3) {
    const auto nan_bits = std::byte{e4m3_nan};
    image.has_nans = std::count_if(image.bytes.get(), to, [=](std::byte code) {
                       return (code & nan_bits) == nan_bits;
                     }) > 0;
  }
  return image;
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
  // Faults of small pages would take a fifth of the time of packing.
  constexpr std::size_t huge_page = std::size_t{2} << 20U;
  const std::align_val_t alignment{bytes < 2 * huge_page ? alignof(std::max_align_t) : huge_page};
  void* const memory = ::operator new(bytes, alignment);
  if (bytes >= 2 * huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [=](void* it) { ::operator delete(it, alignment); }};
}

Layout plain_layout(const Matrix& weights, const Scales& scales) {
  return {weights.dtype, static_cast<int>(weights.rows), static_cast<int>(weights.columns),
          static_cast<int>(scales.values.size()), scales.by_blocks};
}

Layout layout_for(Layout layout, std::size_t side_words, Compress compress) {
  const Layout plain = layout.plain();
  if (compress == Compress::never) return plain;
  layout.is_coded = true;
  layout.side_words = side_words;
  return compress == Compress::always || layout.bytes() < plain.bytes() ? layout : plain;
}

Image pack_image(const Matrix& weights, const Scales& scales, Compress compress) {
  const Layout plain = plain_layout(weights, scales);
  const Layout least = layout_for(plain, 0, compress);
  if (!least.is_coded) return plain_image(weights, scales);

  const Codebook book =
      choose_codebook(plain.rows, plain.columns, [&](int row) { return rows_of(weights, row, 1); });
  const std::size_t room = std::max(plain.bytes(), least.bytes());
  Image image{plain, allocate_bytes(room)};
  std::vector<CodedPanel> panels(plain.panels());
  const std::size_t panel_bytes =
      static_cast<std::size_t>(plain.k_tiles()) * tile_bytes(plain.type);
  in_parallel(panels.size(), plain.bytes(), [&](std::size_t i) {
    panels[i] = code_panel(rows_of(weights, static_cast<std::int64_t>(i) * tile_rows, tile_rows),
                           book, image.bytes.get() + i * panel_bytes);
  });

  std::size_t side_words = 0;
  for (const CodedPanel& panel : panels) side_words += panel.side.size();
  image.layout = layout_for(plain, side_words, compress);
  if (!image.layout.is_coded) {
    image.bytes.reset();
    panels.clear();
    return plain_image(weights, scales);
  }
  if (image.layout.bytes() > room) {
    const auto tiles = std::exchange(image.bytes, allocate_bytes(image.layout.bytes()));
    std::copy_n(tiles.get(), least.scales(), image.bytes.get());
  }
  put_scales(image, scales);
  std::memcpy(image.bytes.get() + image.layout.table(), book.table.data(), sizeof book.table);
  put_side_list(image, panels);
  return image;
}

}  // namespace perclock::internal::lossless
