#include "nvfp4_load.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "crossing.hpp"
#include "formats/weight_values.hpp"

namespace perclock::internal {
namespace {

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

void bind_nvfp4_load(nb::module_& module) { module.def("nvfp4_load", load); }

}  // namespace perclock::internal
