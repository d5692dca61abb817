#include "fp4.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "fp4_views.hpp"
#include "images.hpp"
#include "interpreter.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/linear.hpp"
#include "kernels/mxfp4/quantize.hpp"
#include "kernels/nvfp4/quantize.hpp"

namespace perclock::internal {
namespace {

void quantize_mx(const MatrixView& values, const MxView& view, bool search, const Queue& queue) {
  const auto block_scales = search ? mxfp4::BlockScales::search : mxfp4::BlockScales::abs_max;
  const mxfp4::Quantized out = quantized_of(view);
  const auto& [data, dtype, rows, apart, along] = values;
  const Matrix input{std::bit_cast<const void*>(data), type_of(dtype), rows, out.columns, apart};
  const nb::gil_scoped_release unlocked;
  if (queue) {
    launch_mxfp4_quantize(input, out, std::bit_cast<Stream>(*queue), block_scales);
  } else {
    quantize_mxfp4(input, out, block_scales);
  }
}

void dequantize_mx(const MxView& view, Address values, const Queue& queue) {
  const nb::gil_scoped_release unlocked;
  if (queue) {
    launch_mxfp4_dequantize(quantized_of(view), std::bit_cast<float*>(values),
                            std::bit_cast<Stream>(*queue));
  } else {
    dequantize_mxfp4(quantized_of(view), std::bit_cast<float*>(values));
  }
}

void quantize(Address data, const std::string& dtype, std::int64_t row_stride, const View& view,
              std::optional<float> scale, std::optional<Address> scale_address, bool search,
              const Queue& queue) {
  const auto block_scales = search ? nvfp4::BlockScales::search : nvfp4::BlockScales::abs_max;
  const nvfp4::Quantized out = quantized_of(view);
  const Matrix input{std::bit_cast<const void*>(data), parse_name<DType>("type", dtype), out.rows,
                     out.columns, row_stride};
  nvfp4::GlobalScale global_scale;
  if (scale) global_scale = *scale;
  if (scale_address) global_scale = std::bit_cast<const float*>(*scale_address);
  if (!queue) {
    const nb::gil_scoped_release unlocked;
    quantize_nvfp4(input, out, global_scale, block_scales);
    return;
  }
  launch_nvfp4_quantize(input, out, global_scale, std::bit_cast<Stream>(*queue), block_scales);
}

void dequantize(const View& view, Address values, const Queue& queue) {
  if (!queue) {
    const nb::gil_scoped_release unlocked;
    dequantize_nvfp4(quantized_of(view), std::bit_cast<float*>(values));
    return;
  }
  launch_nvfp4_dequantize(quantized_of(view), std::bit_cast<float*>(values),
                          std::bit_cast<Stream>(*queue));
}

// `allocate` takes the length of an array, and returns its address.
void pack_into(const AnyView& view, const Queue& queue, bool native, const nb::callable& allocate) {
  const Fp4Matrix weights = fp4_matrix_of(view);
  const std::optional<Stream> stream = stream_of(queue);
  const nb::gil_scoped_release unlocked;
  check_weights(shape_of(weights));
  if (stream) check_preparable(weights, *stream);
  packed::pack_image(
      weights, stream && native ? current_device_caps(/*with_native_kernels=*/true).get() : nullptr,
      stream, [&](const packed::Layout& layout) {
        const nb::gil_scoped_acquire locked;
        return std::bit_cast<std::byte*>(nb::cast<Address>(allocate(length_of(layout))));
      });
}

void unpack_from(const ImageShape& shape, Address bytes, const AnyView& view, const Queue& queue) {
  const Fp4Matrix out = fp4_matrix_of(view);
  const packed::Image image = fp4_image(name_of(shape_of(out).kind), shape, bytes);
  const nb::gil_scoped_release unlocked;
  packed::unpack_image(image, out, stream_of(queue));
}

class PreparedHandle {
 public:
  PreparedHandle(const AnyView& view, const Queue& queue, bool native) {
    const Fp4Matrix weights = fp4_matrix_of(view);
    const nb::gil_scoped_release unlocked;
    prepared_ = queue ? prepare_weights(weights, std::bit_cast<Stream>(*queue), {native})
                      : prepare_weights_from_host(weights, {native});
  }

  PreparedHandle(const std::string& format, const ImageShape& shape, Address bytes) {
    const packed::Image image = fp4_image(format, shape, bytes);
    prepared_ = std::make_shared<const PreparedWeights>(
        current_device_caps(image.layout.has_native), image, tuning_tables());
  }

  std::int64_t rows() const { return prepared_->layout().rows; }
  std::int64_t columns() const { return prepared_->layout().columns; }
  std::size_t bytes() const { return prepared_->layout().bytes(); }
  int gpu() const { return prepared_->caps().device; }
  auto image() const {
    return std::tuple(length_of(prepared_->layout()),
                      std::bit_cast<Address>(prepared_->image().bytes));
  }

  auto choose(std::int64_t tokens, const std::string& x_type, const std::string& y_type,
              bool has_bias, const std::string& variant) const {
    const DType type = type_of(x_type);
    nvfp4::Activations x = nvfp4::Quantized{tokens, columns()};
    if (type != DType::e2m1) x = Array{nullptr, type, {tokens, columns()}};
    nvfp4::LinearOptions options{.variant = variant};
    if (has_bias) options.bias = Array{nullptr, type_of(y_type), {rows()}};
    const nvfp4::Choice choice =
        choose_linear(x, *prepared_, {nullptr, type_of(y_type), {tokens, rows()}}, options);
    return std::tuple(choice.variant, choice.plan, choice.reason, choice.workspace_bytes);
  }

  void linear(const std::variant<View, MatrixView>& view, Address out, const std::string& y_type,
              std::optional<Address> bias, std::tuple<Address, std::size_t> workspace,
              const std::string& variant, std::optional<bool> dependent_launch,
              Address stream) const {
    nvfp4::Activations x;
    std::int64_t tokens = 0;
    if (const auto* const matrix = std::get_if<MatrixView>(&view)) {
      tokens = x.emplace<Array>(array_of(*matrix, columns())).shape[0];
    } else {
      tokens = x.emplace<nvfp4::Quantized>(quantized_of(std::get<View>(view))).rows;
    }
    nvfp4::LinearOptions options{.variant = variant,
                                 .workspace = std::bit_cast<void*>(std::get<0>(workspace)),
                                 .workspace_bytes = std::get<1>(workspace),
                                 .dependent_launch = dependent_launch};
    if (bias) options.bias = Array{std::bit_cast<void*>(*bias), type_of(y_type), {rows()}};
    launch_linear(x, *prepared_, {std::bit_cast<void*>(out), type_of(y_type), {tokens, rows()}},
                  options, std::bit_cast<Stream>(stream));
  }

 private:
  std::shared_ptr<const PreparedWeights> prepared_;
};

}  // namespace

void bind_fp4(nb::module_& module) {
  module.def("nvfp4_scale_bytes",
             [](std::int64_t rows, std::int64_t columns, const std::string& layout) {
               return nvfp4_grid(rows, columns, layout_of(layout)).bytes();
             });
  module.def("nvfp4_quantize", quantize, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg().none());
  module.def("nvfp4_dequantize", dequantize, nb::arg(), nb::arg(), nb::arg().none());
  module.def("mxfp4_scale_bytes", [](std::int64_t rows, std::int64_t columns) {
    return mxfp4_grid(rows, columns).bytes();
  });
  module.def("mxfp4_quantize", quantize_mx, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("mxfp4_dequantize", dequantize_mx, nb::arg(), nb::arg(), nb::arg().none());
  module.def("fp4_pack", pack_into, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("fp4_unpack", unpack_from, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("fp4_length", [](const std::string& format, std::int64_t rows, std::int64_t columns) {
    const auto kind = parse_name<Fp4Kind>("format", format);
    check_weights({kind, rows, columns});
    return length_of(packed::Layout{
        .rows = static_cast<int>(rows), .columns = static_cast<int>(columns), .kind = kind});
  });
  module.def("nvfp4_has_row_scales", [](const ImageShape& shape) {
    return fp4_image("nvfp4", shape).layout.has_column_scales;
  });
  nb::class_<PreparedHandle>(module, "Fp4Weights")
      .def(nb::init<const std::string&, const ImageShape&, Address>())
      .def(nb::init<const AnyView&, const Queue&, bool>(), nb::arg(), nb::arg().none(), nb::arg())
      .def_prop_ro("rows", &PreparedHandle::rows)
      .def_prop_ro("columns", &PreparedHandle::columns)
      .def_prop_ro("bytes", &PreparedHandle::bytes)
      .def_prop_ro("gpu", &PreparedHandle::gpu)
      .def_prop_ro("image", &PreparedHandle::image)
      .def("choose", &PreparedHandle::choose)
      .def("linear", &PreparedHandle::linear, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace perclock::internal
