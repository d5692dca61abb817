#include "images.hpp"

#include "base/format.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/lossless/packed.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t flag_values = 16;

std::size_t flagged(std::size_t bytes, std::initializer_list<bool> flags) {
  std::size_t length = round_up(bytes, flag_values);
  for (unsigned bit = 0; const bool flag : flags) length |= std::size_t{flag} << bit++;
  return length;
}

bool flag_of(std::size_t length, unsigned bit) { return (length >> bit & 1U) != 0; }

void check_length(const ImageShape& shape, bool fits) {
  const auto& [rows, columns, length] = shape;
  if (length == 0) throw InputError("the layer has no weights yet; load a state_dict into it");
  if (!fits) {
    throw InputError(formatted("packed_weight: its {} bytes are no weights of the shape ({}, {})",
                               length, rows, columns));
  }
}

}  // namespace

std::size_t length_of(const packed::Layout& layout) {
  return flagged(layout.bytes(), {layout.has_column_scales, layout.has_native, !layout.fits_bf16,
                                  !layout.fits_f16});
}

std::size_t length_of(const lossless::Image& image) {
  const lossless::Layout& layout = image.layout;
  return flagged(layout.bytes(), {layout.kind() == lossless::Kind::fp8, layout.scale_count > 1,
                                  layout.is_coded, image.has_nans});
}

packed::Image fp4_image(std::string_view format, const ImageShape& shape, Address bytes) {
  const auto& [rows, columns, length] = shape;
  const auto kind = parse_name<Fp4Kind>("format", format);
  const bool is_mx = kind == Fp4Kind::mxfp4;
  check_weights({kind, rows, columns});
  const packed::Layout layout{.rows = static_cast<int>(rows),
                              .columns = static_cast<int>(columns),
                              .has_column_scales = flag_of(length, 0),
                              .has_native = !is_mx && flag_of(length, 1),
                              .kind = kind,
                              .fits_bf16 = !is_mx || !flag_of(length, 2),
                              .fits_f16 = !is_mx || !flag_of(length, 3)};
  check_length(shape, length == length_of(layout));
  return {layout, std::bit_cast<std::byte*>(bytes)};
}

lossless::Image lossless_image(const ImageShape& shape, Address bytes) {
  const auto& [rows, columns, length] = shape;
  check_packable(rows, columns);
  lossless::Image image{.layout = {.rows = static_cast<int>(rows),
                                   .columns = static_cast<int>(columns),
                                   .is_coded = flag_of(length, 2)},
                        .has_nans = flag_of(length, 3)};
  lossless::Layout& layout = image.layout;
  if (flag_of(length, 0)) {
    layout.type = DType::e4m3;
    layout.scale_count = flag_of(length, 1) ? layout.rows : 1;
  } else if (flag_of(length, 1)) {
    layout.type = DType::e4m3;
    layout.scale_count = layout.block_scale_count();
    layout.has_block_scales = true;
  }
  const std::size_t capacity = length - length % flag_values;
  if (layout.is_coded && capacity > layout.side())
    layout.side_words = (capacity - layout.side()) / sizeof(std::uint32_t);
  check_length(shape, length == length_of(image));
  return lossless::borrowed(image, std::bit_cast<std::byte*>(bytes));
}

}  // namespace perclock::internal
