#include "checkpoints.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "addresses.hpp"
#include "formats/export.hpp"
#include "formats/layer.hpp"
#include "formats/weight_values.hpp"
#include "interpreter.hpp"

namespace perclock::internal {
namespace {

template <class T>
nb::bytearray bytearray_of(const std::vector<T>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(T));
}

nb::tuple tuple_of(const Extents& shape, const Nvfp4Weight& loaded) {
  return nb::make_tuple(shape, bytearray_of(loaded.codes), bytearray_of(loaded.scales),
                        bytearray_of(loaded.global_scales), bytearray_of(loaded.pre_quant_scale));
}

nb::tuple tuple_of(const Extents& shape, const Mxfp4Weight& loaded) {
  return nb::make_tuple(shape, bytearray_of(loaded.codes), bytearray_of(loaded.scales));
}

template <auto LoadAs>
nb::tuple load_fp4(const std::filesystem::path& path, const std::string& name,
                   std::optional<bool> quantize, const std::optional<std::string>& scale_layout,
                   const std::optional<std::string>& nibble_order) {
  StatedLayout stated;
  if (scale_layout) stated.scales = parse_name<ScaleLayout>("scale_layout", *scale_layout);
  if (nibble_order) stated.nibbles = parse_name<NibbleOrder>("nibble_order", *nibble_order);
  const auto [shape, loaded] = [&] {
    const nb::gil_scoped_release unlocked;
    const Checkpoint checkpoint(path);
    const Weight weight = find_weight(checkpoint, name, stated);
    return std::pair(weight.shape, LoadAs(checkpoint, weight, quantize));
  }();
  return tuple_of(shape, loaded);
}

// For reading a whole model. A weight is known by its index in `weights`.
class CheckpointHandle {
 public:
  explicit CheckpointHandle(const std::filesystem::path& path)
      : checkpoint_(path), weights_(weights_of(checkpoint_)) {}

  // Of each: its name, format, shape, tensors, faults, tensor of scales, whether it is AWQ's, and
  // the rows and columns that share a scale.
  nb::list weights() const {
    nb::list all;
    for (const Weight& each : weights_.known) {
      std::vector<std::string> tensors;
      for (const StoredTensor* const tensor : each.tensors) tensors.push_back(tensor->name);
      all.append(nb::make_tuple(
          each.name, std::string(name_of(each.format)), each.shape, tensors, each.faults,
          each.scales != nullptr ? nb::cast(each.scales->name) : nb::none(),
          each.pre_quant_scale != nullptr, nb::make_tuple(each.scale_rows, each.scale_columns)));
    }
    return all;
  }

  nb::dict refused() const {
    nb::dict reasons;
    for (const SkippedTensor& each : weights_.skipped) {
      if (is_lost_weight(checkpoint_, each)) reasons[nb::cast(each.name)] = each.reason;
    }
    return reasons;
  }

  // The type, shape and bytes of each.
  nb::dict tensors() const {
    nb::dict all;
    for (const StoredTensor& each : checkpoint_.tensors())
      all[nb::cast(each.name)] = nb::make_tuple(each.dtype, each.shape, each.bytes);
    return all;
  }

  void read(const std::string& name, Address into) const {
    const nb::gil_scoped_release unlocked;
    const StoredTensor* const tensor = checkpoint_.find(name);
    if (tensor == nullptr) throw InputError("there is no tensor " + in_quotes(name));
    BinaryFile(*tensor->file)
        .read(tensor->offset, {std::bit_cast<std::byte*>(into), tensor->bytes});
  }

  void decode(std::size_t index, Address into) const {
    const nb::gil_scoped_release unlocked;
    std::ranges::copy(decode_weight(weights_.known.at(index)), std::bit_cast<float*>(into));
  }

  nb::tuple nvfp4(std::size_t index) const {
    const Weight& weight = weights_.known.at(index);
    return tuple_of(weight.shape, load_as_nvfp4(checkpoint_, weight, /*quantize=*/false));
  }

  nb::tuple mxfp4(std::size_t index) const {
    const Weight& weight = weights_.known.at(index);
    return tuple_of(weight.shape, load_as_mxfp4(checkpoint_, weight, /*quantize=*/false));
  }

 private:
  Checkpoint checkpoint_;
  Weights weights_;
};

}  // namespace

void bind_checkpoints(nb::module_& module) {
  module.def("mxfp4_load", load_fp4<load_as_mxfp4>, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg().none());
  module.def("nvfp4_load", load_fp4<load_as_nvfp4>, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg().none());
  nb::class_<CheckpointHandle>(module, "Checkpoint")
      .def(nb::init<const std::filesystem::path&>())
      .def("weights", &CheckpointHandle::weights)
      .def("refused", &CheckpointHandle::refused)
      .def("tensors", &CheckpointHandle::tensors)
      .def("read", &CheckpointHandle::read)
      .def("decode", &CheckpointHandle::decode)
      .def("nvfp4", &CheckpointHandle::nvfp4)
      .def("mxfp4", &CheckpointHandle::mxfp4);
  module.def("is_about_activations", is_about_activations);
  module.def("is_named_as_head", is_named_as_head);
  module.def("router_parents", router_parents);
  module.def("matches_layer", matches_layer);
  module.def("scale_group_of", scale_group_of);
  module.def("shared_global_scale", shared_global_scale);
  module.def("export_config", [](const std::string& dialect, const std::string& format,
                                 const std::vector<std::string>& ignored, bool quantizes_inputs) {
    const ExportConfig config =
        export_config(parse_name<Dialect>("dialect", dialect),
                      parse_name<WeightFormat>("format", format), ignored, quantizes_inputs);
    return nb::make_tuple(config.quantization_config, config.hf_quant_config);
  });
}

}  // namespace perclock::internal
