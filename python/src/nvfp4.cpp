// Arrays arrive as addresses, since asking for one through DLPack can make a stream wait, which a
// graph cannot capture. python/perclock/nvfp4.py has checked their sizes and their device.

#include "nvfp4.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "crossing.hpp"
#include "formats/nvfp4.hpp"
#include "formats/weight_values.hpp"
#include "kernels/nvfp4/quantize.hpp"

namespace perclock::internal {
namespace {

using Address = std::uintptr_t;

// Rows, columns, the layout, the codes, the scales, the global scale, and whether each row has one.
using View = std::tuple<std::int64_t, std::int64_t, std::string, Address, Address, Address, bool>;

// A stream of the current GPU; empty for the host.
using Queue = std::optional<Address>;

ScaleLayout layout_of(const std::string& text) {
  return parse_name<ScaleLayout>("scale layout", text);
}

nvfp4::Quantized quantized_of(const View& view) {
  const auto& [rows, columns, layout, codes, scales, global_scale, per_row] = view;
  return {rows,
          columns,
          std::bit_cast<std::uint8_t*>(codes),
          std::bit_cast<std::uint8_t*>(scales),
          std::bit_cast<float*>(global_scale),
          layout_of(layout),
          per_row};
}

void quantize(Address data, const std::string& dtype, std::int64_t row_stride, const View& view,
              std::optional<float> scale, std::optional<Address> scale_address,
              const Queue& queue) {
  const nvfp4::Quantized out = quantized_of(view);
  const Matrix input{std::bit_cast<const void*>(data), parse_name<DType>("type", dtype), out.rows,
                     out.columns, row_stride};
  nvfp4::GlobalScale global_scale;
  if (scale) global_scale = *scale;
  if (scale_address) global_scale = std::bit_cast<const float*>(*scale_address);
  if (!queue) {
    const nb::gil_scoped_release unlocked;
    quantize_nvfp4(input, out, global_scale);
    return;
  }
  launch_nvfp4_quantize(input, out, global_scale, std::bit_cast<Stream>(*queue));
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

template <class T>
nb::bytearray bytes_of(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

nb::tuple load(const std::filesystem::path& path, const std::string& name) {
  Extents shape;
  Nvfp4Weight loaded;
  {
    const nb::gil_scoped_release unlocked;
    const Checkpoint checkpoint(path);
    const Weight weight = find_weight(checkpoint, name);
    shape = weight.shape;
    loaded = load_as_nvfp4(weight);
  }
  return nb::make_tuple(shape, bytes_of(loaded.codes), bytes_of(loaded.scales),
                        bytes_of(loaded.global_scales));
}

}  // namespace

void bind_nvfp4(nb::module_& module) {
  module.def("nvfp4_scale_bytes",
             [](std::int64_t rows, std::int64_t columns, const std::string& layout) {
               return nvfp4_grid(rows, columns, layout_of(layout)).bytes();
             });
  module.def("nvfp4_quantize", quantize, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("nvfp4_dequantize", dequantize, nb::arg(), nb::arg(), nb::arg().none());
  module.def("nvfp4_load", load);
}

}  // namespace perclock::internal
