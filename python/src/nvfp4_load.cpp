#include "nvfp4_load.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "formats/weight_values.hpp"
#include "interpreter.hpp"

namespace perclock::internal {
namespace {

template <class T>
nb::bytearray bytearray_of(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

nb::tuple load_nvfp4(const std::filesystem::path& path, const std::string& name,
                     std::optional<bool> quantize, const std::optional<std::string>& scale_layout,
                     const std::optional<std::string>& nibble_order) {
  StatedLayout stated;
  if (scale_layout) stated.scales = parse_name<ScaleLayout>("scale_layout", *scale_layout);
  if (nibble_order) stated.nibbles = parse_name<NibbleOrder>("nibble_order", *nibble_order);
  Extents shape;
  Nvfp4Weight loaded;
  {
    const nb::gil_scoped_release unlocked;
    const Checkpoint checkpoint(path);
    const Weight weight = find_weight(checkpoint, name, stated);
    shape = weight.shape;
    loaded = load_as_nvfp4(checkpoint, weight, quantize);
  }
  return nb::make_tuple(shape, bytearray_of(loaded.codes), bytearray_of(loaded.scales),
                        bytearray_of(loaded.global_scales), bytearray_of(loaded.pre_quant_scale));
}

}  // namespace

void bind_nvfp4_load(nb::module_& module) {
  module.def("nvfp4_load", load_nvfp4, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg().none());
}

}  // namespace perclock::internal
