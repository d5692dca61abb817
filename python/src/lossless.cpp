#include "lossless.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "addresses.hpp"
#include "crossing.hpp"
#include "kernels/lossless/linear.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

class PackedHandle {
 public:
  PackedHandle(const MatrixView& view, std::int64_t columns, std::optional<Address> scales,
               bool compress, const Queue& queue) {
    const Array weights = array_of(view, columns);
    PackOptions options{.compress = compress};
    if (scales)
      options.scales = Array{std::bit_cast<void*>(*scales), DType::f32, {weights.shape[0]}};
    const nb::gil_scoped_release unlocked;
    packed_ = queue ? pack_weights(weights, std::bit_cast<Stream>(*queue), options)
                    : pack_weights_on_host(weights, options);
  }

  std::size_t bytes() const { return layout().bytes(); }
  bool is_compressed() const { return layout().is_coded; }

  void unpack(Address out, const Queue& queue) const {
    const nb::gil_scoped_release unlocked;
    packed_->unpack({std::bit_cast<void*>(out), layout().type, {layout().rows, layout().columns}},
                    std::bit_cast<Stream>(queue.value_or(0)));
  }

  void copy_scales(Address address, const Queue& queue) const {
    auto* const out = std::bit_cast<float*>(address);
    const std::vector<float> scales = packed_->scales();
    if (!queue) {
      std::ranges::copy(scales, out);
      return;
    }
    // From pageable memory, this returns only once it has read them.
    check_cuda(cudaMemcpyAsync(out, scales.data(), sizeof(float) * scales.size(), cudaMemcpyDefault,
                               std::bit_cast<Stream>(*queue)),
               "copying scales");
  }

  std::size_t workspace(std::int64_t tokens, const std::string& x_type, const std::string& y_type,
                        bool has_bias) const {
    LosslessOptions options;
    if (has_bias) options.bias = Array{nullptr, type_of(y_type), {layout().rows}};
    return workspace_bytes({nullptr, type_of(x_type), {tokens, layout().columns}}, *packed_,
                           {nullptr, type_of(y_type), {tokens, layout().rows}}, options);
  }

  void linear(const MatrixView& view, Address out, const std::string& y_type,
              std::optional<Address> bias, std::tuple<Address, std::size_t> room,
              Address stream) const {
    const Array x = array_of(view, layout().columns);
    LosslessOptions options{.workspace = std::bit_cast<void*>(std::get<0>(room)),
                            .workspace_bytes = std::get<1>(room)};
    if (bias) options.bias = Array{std::bit_cast<void*>(*bias), type_of(y_type), {layout().rows}};
    launch_linear(x, *packed_,
                  {std::bit_cast<void*>(out), type_of(y_type), {x.shape[0], layout().rows}},
                  options, std::bit_cast<Stream>(stream));
  }

 private:
  const lossless::Layout& layout() const { return packed_->layout(); }

  std::shared_ptr<const PackedWeights> packed_;
};

}  // namespace

void bind_lossless(nb::module_& module) {
  nb::class_<PackedHandle>(module, "LosslessWeights")
      .def(nb::init<const MatrixView&, std::int64_t, std::optional<Address>, bool, const Queue&>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def_prop_ro("bytes", &PackedHandle::bytes)
      .def_prop_ro("is_compressed", &PackedHandle::is_compressed)
      .def("unpack", &PackedHandle::unpack, nb::arg(), nb::arg().none())
      .def("copy_scales", &PackedHandle::copy_scales, nb::arg(), nb::arg().none())
      .def("workspace_bytes", &PackedHandle::workspace)
      .def("linear", &PackedHandle::linear, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg());
}

}  // namespace perclock::internal
