#include "lossless.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "addresses.hpp"
#include "base/cuda/runtime.hpp"
#include "images.hpp"
#include "interpreter.hpp"
#include "kernels/lossless/linear.hpp"

namespace perclock::internal {
namespace {

// `queue` is where the weights lie, and `target` where they go. `allocate` takes the length of an
// array there, and returns its address. Returns how many of its bytes are used.
std::size_t pack_matrix(const MatrixView& view, std::int64_t columns, std::optional<Address> scales,
                        bool by_blocks, bool compress, const Queue& queue, const Queue& target,
                        const nb::callable& allocate) {
  const Array weights = array_of(view, columns);
  PackOptions options{.compress = compress};
  check_packable(weights.shape[0], columns);
  if (scales) {
    options.scales = lossless::scales_array({.rows = static_cast<int>(weights.shape[0]),
                                             .columns = static_cast<int>(columns),
                                             .has_block_scales = by_blocks},
                                            std::bit_cast<void*>(*scales));
  }
  const auto allocate_image = [&](const lossless::Image& image) {
    const nb::gil_scoped_acquire locked;
    const auto address = nb::cast<Address>(allocate(length_of(image)));
    return lossless::borrowed(image, std::bit_cast<std::byte*>(address)).bytes;
  };
  const nb::gil_scoped_release unlocked;
  const std::optional<Stream> source = stream_of(queue);
  if (const std::optional<Stream> stream = stream_of(target)) {
    if (source && source != stream) {
      check_can_wait(*source);
      check_cuda(cudaStreamSynchronize(*source), "reading weights");
    }
    return pack_to_gpu(weights, *stream, options, allocate_image).layout.bytes();
  }
  const lossless::Image image = pack_to_host(weights, source, options);
  std::copy_n(image.bytes.get(), image.layout.bytes(), allocate_image(image).get());
  return image.layout.bytes();
}

class PackedHandle {
 public:
  PackedHandle(const ImageShape& shape, Address bytes, std::optional<int> gpu)
      : packed_(gpu ? PackedWeights(lossless_image(shape, bytes), *gpu)
                    : PackedWeights(lossless_image(shape, bytes))) {}

  bool is_fp8() const { return layout().type == DType::e4m3; }
  auto scale_bytes() const {
    return std::tuple(layout().scales(), layout().scales() + sizeof(float) * layout().scale_count);
  }
  bool has_block_scales() const { return layout().has_block_scales; }
  bool is_compressed() const { return layout().is_coded; }

  void unpack(Address out, const Queue& queue) const {
    const nb::gil_scoped_release unlocked;
    packed_.unpack({std::bit_cast<void*>(out), layout().type, {layout().rows, layout().columns}},
                   std::bit_cast<Stream>(queue.value_or(0)));
  }

  auto choose(std::int64_t tokens, std::int64_t stride, const std::string& x_type,
              const std::string& y_type, bool has_bias, const std::string& variant) const {
    LosslessOptions options{.variant = variant};
    if (has_bias) options.bias = Array{nullptr, type_of(y_type), {layout().rows}};
    const nvfp4::Choice choice =
        choose_linear({nullptr, type_of(x_type), {tokens, layout().columns}, {stride, 1}}, packed_,
                      {nullptr, type_of(y_type), {tokens, layout().rows}}, options);
    return std::tuple(choice.variant, choice.plan, choice.reason, choice.workspace_bytes);
  }

  void linear(const MatrixView& view, Address out, const std::string& y_type,
              std::optional<Address> bias, std::tuple<Address, std::size_t> scratch,
              const std::string& variant, std::optional<bool> dependent_launch,
              Address stream) const {
    const Array x = array_of(view, layout().columns);
    LosslessOptions options{.workspace = std::bit_cast<void*>(std::get<0>(scratch)),
                            .workspace_bytes = std::get<1>(scratch),
                            .variant = variant,
                            .dependent_launch = dependent_launch};
    if (bias) options.bias = Array{std::bit_cast<void*>(*bias), type_of(y_type), {layout().rows}};
    launch_linear(x, packed_,
                  {std::bit_cast<void*>(out), type_of(y_type), {x.shape[0], layout().rows}},
                  options, std::bit_cast<Stream>(stream));
  }

 private:
  const lossless::Layout& layout() const { return packed_.layout(); }

  PackedWeights packed_;
};

}  // namespace

void bind_lossless(nb::module_& module) {
  module.def("lossless_pack", pack_matrix, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("lossless_length",
             [](std::int64_t rows, std::int64_t columns, bool is_fp8, bool by_blocks) {
               check_packable(rows, columns);
               lossless::Layout layout{is_fp8 ? DType::e4m3 : DType::bf16, static_cast<int>(rows),
                                       static_cast<int>(columns), is_fp8 ? 1 : 0, by_blocks};
               if (by_blocks) layout.scale_count = layout.block_scale_count();
               return length_of(lossless::Image{layout});
             });
  nb::class_<PackedHandle>(module, "LosslessWeights")
      .def(nb::init<const ImageShape&, Address, std::optional<int>>(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def_prop_ro("is_fp8", &PackedHandle::is_fp8)
      .def_prop_ro("has_block_scales", &PackedHandle::has_block_scales)
      .def_prop_ro("scale_bytes", &PackedHandle::scale_bytes)
      .def_prop_ro("is_compressed", &PackedHandle::is_compressed)
      .def("unpack", &PackedHandle::unpack, nb::arg(), nb::arg().none())
      .def("choose", &PackedHandle::choose)
      .def("linear", &PackedHandle::linear, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace perclock::internal
