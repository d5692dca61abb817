#include "kernels/fp4/image.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal::packed {
namespace {

std::vector<float> checked_global_scales(const nvfp4::Quantized& weights,
                                         std::optional<Stream> stream) {
  std::vector<float> scales(weights.global_scale_per_row ? weights.rows : 1);
  copy_and_wait(scales.data(), weights.global_scale, sizeof(float) * scales.size(), stream);
  const float largest = std::numeric_limits<float>::max() / nvfp4_format().dequant_divisor;
  const auto invalid = std::ranges::find_if(
      scales, [&](float scale) { return scale < 0 || scale > largest || !is_finite(scale); });
  if (invalid != scales.end()) {
    throw InputError(
        formatted("weights: the global scale of row {} is {}, and must be from 0 to {:.1e}",
                  invalid - scales.begin(), *invalid, largest));
  }
  return scales;
}

bool runs_natively(const Layout& layout, const DeviceCaps& caps) {
  const LinearProblem problem{1,           layout.rows, layout.columns,
                              DType::e2m1, DType::bf16, layout.has_column_scales};
  return std::ranges::any_of(caps.native_kernels, [&](const auto& native) {
    return !why_unsupported(native.first, problem, caps.unavailable);
  });
}

Layout layout_of(const Fp4Shape& shape, const std::vector<float>& scales) {
  return {.rows = static_cast<int>(shape.rows),
          .columns = static_cast<int>(shape.columns),
          .has_column_scales = std::ranges::count(scales, scales[0]) != std::ssize(scales),
          .kind = shape.kind};
}

Image image_of(const Layout& layout, float first_scale, const Allocate& allocate) {
  return {layout, allocate(layout),
          layout.has_column_scales ? std::nullopt : std::optional(first_scale)};
}

Image pack_nvfp4(const nvfp4::Quantized& weights, const DeviceCaps* native_caps,
                 std::optional<Stream> stream, const Allocate& allocate, RowOrder order) {
  const std::vector<float> scales = checked_global_scales(weights, stream);
  Layout layout = layout_of(shape_of(weights), scales);
  layout.has_native = stream && native_caps != nullptr && runs_natively(layout, *native_caps);
  const Image image = image_of(layout, scales[0], allocate);
  pack_tiles(weights, image.tiles(), image.column_scales(), stream, order);
  if (stream && layout.has_native)
    launch_make_native(weights, image.bytes + layout.native(), *stream);
  return image;
}

Image pack_mxfp4(const mxfp4::Quantized& weights, std::optional<Stream> stream,
                 const Allocate& allocate, RowOrder order) {
  const Mxfp4Rows rows = scale_rows(weights, stream);
  Layout layout = layout_of(shape_of(weights), rows.scales);
  layout.fits_bf16 = rows.fits_bf16;
  layout.fits_f16 = rows.fits_f16;
  const Image image = image_of(layout, rows.scales[0], allocate);
  std::vector<float> scales(layout.rows);
  for (int row = 0; row < layout.rows; ++row) scales[row] = rows.scales[order.source(row)];
  copy_and_wait(image.column_scales(), scales.data(), sizeof(float) * scales.size(), stream);
  pack_tiles(weights, image.tiles(), image.column_scales(), stream, order);
  return image;
}

}  // namespace

std::size_t Layout::bytes() const {
  return has_native ? native() + native_bytes(rows, columns) : scales() + sizeof(float) * rows;
}

Image pack_image(const Fp4Matrix& weights, const DeviceCaps* native_caps,
                 std::optional<Stream> stream, const Allocate& allocate, RowOrder order) {
  const auto* const mx = std::get_if<mxfp4::Quantized>(&weights);
  const Image image = mx != nullptr ? pack_mxfp4(*mx, stream, allocate, order)
                                    : pack_nvfp4(std::get<nvfp4::Quantized>(weights), native_caps,
                                                 stream, allocate, order);
  if (stream) check_cuda(cudaStreamSynchronize(*stream), "preparing weights");
  return image;
}

void unpack_image(const Image& image, const Fp4Matrix& out, std::optional<Stream> stream,
                  RowOrder order) {
  std::visit(
      [&](const auto& each) {
        unpack_tiles(image.tiles(), image.column_scales(), each, stream, order);
      },
      out);
}

}  // namespace perclock::internal::packed
