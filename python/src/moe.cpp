#include "moe.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "fp4_views.hpp"
#include "interpreter.hpp"
#include "kernels/moe/launch.hpp"
#include "kernels/moe/lossless/image.hpp"

namespace perclock::internal {
namespace {

// The format, the experts, H, I, whether they are gated, and whether they have biases.
using ExpertsShape = std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t, bool, bool>;

// The image, the expert, the projection, and whether gate and up are interleaved.
using ExpertPlace = std::tuple<Address, int, std::string, bool>;

// Its name, limit and alpha.
using ActivationView = std::tuple<std::string, std::optional<float>, std::optional<float>>;

// As in images.hpp, the array's length tells what depends on the values.
constexpr std::size_t too_wide_for_bf16 = 1;
constexpr std::size_t too_wide_for_f16 = 2;

experts::Layout experts_layout(const ExpertsShape& shape) {
  const auto& [format, count, hidden, intermediate, is_gated, has_biases] = shape;
  return experts::layout_of(experts::parse_format(format), count, hidden, intermediate, is_gated,
                            has_biases);
}

experts::Layout experts_layout(const ExpertsShape& shape, std::size_t length) {
  experts::Layout layout = experts_layout(shape);
  if (layout.is_lossless() && length >= layout.side() && length % sizeof(std::uint32_t) == 0) {
    layout.side_words = (length - layout.side()) / sizeof(std::uint32_t);
    return layout;
  }
  if (layout.is_lossless() || (length & ~(too_wide_for_bf16 | too_wide_for_f16)) != layout.bytes())
    throw InputError(formatted("packed_weight: its {} bytes are no experts of this shape", length));
  layout.fits_bf16 = (length & too_wide_for_bf16) == 0;
  layout.fits_f16 = (length & too_wide_for_f16) == 0;
  return layout;
}

experts::Place place_of(const ExpertPlace& place) {
  const auto& [image, expert, projection, is_interleaved] = place;
  return {std::bit_cast<std::byte*>(image), expert,
          parse_name<experts::Projection>("projection", projection), is_interleaved};
}

experts::ActivationParams activation_of(const ActivationView& view) {
  const auto& [name, limit, alpha] = view;
  return experts::activation_of(parse_name<moe::Activation>("activation", name), limit, alpha);
}

// Returns the flags that the length needs.
std::size_t pack_expert(const ExpertsShape& shape, const ExpertPlace& place, const AnyView& view,
                        const Queue& queue) {
  const nb::gil_scoped_release unlocked;
  experts::Layout layout = experts_layout(shape);
  pack_matrix(layout, place_of(place), fp4_matrix_of(view), stream_of(queue));
  return (layout.fits_bf16 ? 0 : too_wide_for_bf16) | (layout.fits_f16 ? 0 : too_wide_for_f16);
}

void unpack_expert(const ExpertsShape& shape, const ExpertPlace& place, const AnyView& view,
                   const Queue& queue) {
  const nb::gil_scoped_release unlocked;
  unpack_matrix(experts_layout(shape), place_of(place), fp4_matrix_of(view), stream_of(queue));
}

// Packs the matrices of one lossless layer. They and their scales are contiguous.
class LosslessPacker {
 public:
  explicit LosslessPacker(const ExpertsShape& shape) : layout_(experts_layout(shape)) {}

  void pack(const ExpertPlace& at, Address weights, std::optional<Address> scales,
            const Queue& queue) {
    const nb::gil_scoped_release unlocked;
    const experts::Place place = place_of(at);
    const lossless::Layout one = layout_.lossless_matrix(place.projection);
    moe::LosslessMatrix matrix{{std::bit_cast<void*>(weights), one.type, {one.rows, one.columns}}};
    if (scales) matrix.scales = scales_array(one, std::bit_cast<void*>(*scales));
    pack_matrix(layout_, place, matrix, side_, stream_of(queue));
  }

  std::size_t side_bytes() const { return sizeof(std::uint32_t) * side_.size(); }

  void finish(Address first, Address image, const Queue& queue) const {
    const nb::gil_scoped_release unlocked;
    finish_image(layout_, std::bit_cast<std::byte*>(first), side_, std::bit_cast<std::byte*>(image),
                 stream_of(queue));
  }

 private:
  experts::Layout layout_;
  experts::SideList side_;
};

// Returns where the matrix's scales start in the image.
std::size_t unpack_lossless(const ExpertsShape& shape, const ExpertPlace& at, Address out,
                            const Queue& queue) {
  const nb::gil_scoped_release unlocked;
  const experts::Layout layout = experts_layout(shape);
  const experts::Place place = place_of(at);
  unpack_rows(layout, place, std::bit_cast<void*>(out), stream_of(queue));
  return place.start(layout) - place.image + layout.lossless_matrix(place.projection).scales();
}

class MoePlan {
 public:
  MoePlan(int gpu, const ExpertsShape& shape, std::size_t length, const ActivationView& activation,
          std::tuple<std::int64_t, std::int64_t> routing,
          const std::tuple<std::string, std::string, std::string>& types,
          const std::string& variant)
      : gpu_(gpu),
        layer_{experts_layout(shape, length), activation_of(activation)},
        types_{type_of(std::get<0>(types)), type_of(std::get<1>(types)),
               type_of(std::get<2>(types))} {
    check_types(layer_.layout, types_);
    const GpuSelection selection(gpu);
    plan_ =
        plan_layer(layer_.layout, std::get<0>(routing), std::get<1>(routing),
                   experts::current_gpu_for(layer_.layout.format), experts::parse_variant(variant));
  }

  auto choice() const {
    return std::tuple(std::string(name_of(plan_.variant)), to_string(plan_), plan_.reason,
                      plan_.offsets.bytes);
  }

  // `x` has its row stride, and `workspace` its size. Returns whether a graph has captured the
  // call.
  bool launch(std::tuple<Address, std::int64_t> x, Address ids, Address weights, Address image,
              Address y, std::tuple<Address, std::size_t> workspace, bool checks_memory,
              Address stream_address) const {
    const nb::gil_scoped_release unlocked;  // a full queue of launches blocks
    const GpuSelection selection(gpu_);
    auto* const stream = std::bit_cast<Stream>(stream_address);
    const experts::Call call{
        types_,
        std::bit_cast<void*>(std::get<0>(x)),
        std::get<1>(x),
        std::bit_cast<std::byte*>(ids),
        std::bit_cast<std::byte*>(weights),
        std::bit_cast<void*>(y),
        {std::bit_cast<void*>(std::get<0>(workspace)), std::get<1>(workspace)}};
    if (checks_memory) check_memory(layer_.layout, plan_, call, target_of(gpu_, stream));
    launch_layer({layer_.layout, layer_.activation, std::bit_cast<std::byte*>(image)}, plan_, call,
                 stream);
    return is_capturing(stream);
  }

 private:
  int gpu_;
  experts::Layer layer_;
  experts::CallTypes types_;
  experts::Plan plan_;
};

}  // namespace

void bind_moe(nb::module_& module) {
  module.def("moe_bytes", [](const ExpertsShape& shape) { return experts_layout(shape).bytes(); });
  module.def(
      "moe_activation",
      [](const std::string& name, std::optional<float> limit, std::optional<float> alpha) {
        const experts::ActivationParams params = activation_of({name, limit, alpha});
        return std::tuple(std::string(name_of(params.kind)), params.limit, params.alpha);
      },
      nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("moe_pack", pack_expert, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("moe_unpack", unpack_expert, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("moe_unpack_lossless", unpack_lossless, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  nb::class_<LosslessPacker>(module, "MoeLosslessPacker")
      .def(nb::init<const ExpertsShape&>())
      .def("pack", &LosslessPacker::pack, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def_prop_ro("side_bytes", &LosslessPacker::side_bytes)
      .def("finish", &LosslessPacker::finish, nb::arg(), nb::arg(), nb::arg().none());
  module.def("moe_biases", [](const ExpertsShape& shape, const std::string& projection) {
    const experts::Layout layout = experts_layout(shape);
    const auto which = parse_name<experts::Projection>("projection", projection);
    return layout.offset(which) + layout.biases(which);
  });
  module.def("moe_fits", [](const ExpertsShape& shape, std::size_t length, const std::string& x) {
    const experts::Layout layout = experts_layout(shape, length);
    return type_of(x) == DType::f16 ? layout.fits_f16 : layout.fits_bf16;
  });
  // Does a first call's set-up now, since that call may come during graph capture.
  module.def("moe_ready_gpu", [](int gpu, const std::string& format) {
    const GpuSelection selection(gpu);
    experts::current_gpu_for(experts::parse_format(format));
  });
  nb::class_<MoePlan>(module, "MoePlan")
      .def(nb::init<int, const ExpertsShape&, std::size_t, const ActivationView&,
                    std::tuple<std::int64_t, std::int64_t>,
                    const std::tuple<std::string, std::string, std::string>&, const std::string&>())
      .def_prop_ro("choice", &MoePlan::choice)
      .def("launch", &MoePlan::launch);
}

}  // namespace perclock::internal
