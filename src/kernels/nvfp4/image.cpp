#include "kernels/nvfp4/image.hpp"

#include <algorithm>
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
  if (stream) {
    check_cuda(cudaMemcpyAsync(scales.data(), weights.global_scale, scales.size() * sizeof(float),
                               cudaMemcpyDefault, *stream),
               "preparing weights");
    check_cuda(cudaStreamSynchronize(*stream), "preparing weights");
  } else {
    std::copy_n(weights.global_scale, scales.size(), scales.begin());
  }
  constexpr float largest = std::numeric_limits<float>::max() / dequant_divisor;
  const auto invalid = std::ranges::find_if(
      scales, [](float scale) { return scale < 0 || scale > largest || !is_finite(scale); });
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

}  // namespace

std::size_t Layout::bytes() const {
  return has_native ? native() + native_bytes(rows, columns) : scales() + sizeof(float) * rows;
}

Image pack_image(const nvfp4::Quantized& weights, const DeviceCaps* native_caps,
                 std::optional<Stream> stream, const Allocate& allocate) {
  const std::vector<float> scales = checked_global_scales(weights, stream);
  Layout layout{static_cast<int>(weights.rows), static_cast<int>(weights.columns),
                std::ranges::count(scales, scales[0]) != std::ssize(scales)};
  layout.has_native = stream && native_caps != nullptr && runs_natively(layout, *native_caps);

  Image image{layout, allocate(layout)};
  if (!layout.has_column_scales) image.global_scale = scales[0];
  pack_tiles(weights, image.tiles(), image.column_scales(), stream);
  if (!stream) return image;
  if (layout.has_native) launch_make_native(weights, image.bytes + layout.native(), *stream);
  check_cuda(cudaStreamSynchronize(*stream), "preparing weights");
  return image;
}

}  // namespace perclock::internal::packed
