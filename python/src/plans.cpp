#include "plans.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"
#include "images.hpp"
#include "interpreter.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/linear.hpp"
#include "kernels/lossless/gpu.hpp"
#include "kernels/lossless/linear.hpp"

namespace perclock::internal {
namespace {

// Tokens, their type, and whether there is a bias.
using CallView = std::tuple<std::int64_t, std::string, bool>;

CallShape call_shape_of(const CallView& view) {
  return {std::get<0>(view), type_of(std::get<1>(view)), std::get<2>(view)};
}

struct PlanHandle {
  int gpu;
  ShapePlan plan;

  // Returns whether a graph has captured the call.
  bool launch(Address x, Address weights, Address bias, Address y, Address workspace,
              Address stream) const {
    if (weights == 0) throw InputError("packed_weight: its memory has been freed");
    const nb::gil_scoped_release unlocked;  // a full queue of launches blocks
    const GpuSelection selection(gpu);
    plan.launch(
        {std::bit_cast<void*>(x), std::bit_cast<std::byte*>(weights), std::bit_cast<void*>(bias),
         std::bit_cast<void*>(y), std::bit_cast<std::byte*>(workspace)},
        std::bit_cast<Stream>(stream));
    return is_capturing(std::bit_cast<Stream>(stream));
  }
};

struct GraphLifetime {
  explicit GraphLifetime(Address stream)
      : token(lifetime_of_capture(std::bit_cast<Stream>(stream))) {}

  std::weak_ptr<void> token;
};

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<PlanHandle>(module, "Plan")
      .def_prop_ro("workspace_bytes",
                   [](const PlanHandle& self) { return self.plan.workspace_bytes; })
      .def("launch", &PlanHandle::launch);
  nb::class_<GraphLifetime>(module, "GraphLifetime")
      .def(nb::init<Address>())
      .def_prop_ro("has_ended", [](const GraphLifetime& self) { return self.token.expired(); });
  module.def("fp4_plan", [](int gpu, const std::string& format, const ImageShape& weights,
                            const CallView& call, bool quantizes_x) {
    const GpuSelection selection(gpu);
    return PlanHandle{
        gpu, plan_shape(fp4_image(format, weights).layout, call_shape_of(call), quantizes_x)};
  });
  module.def("lossless_plan", [](int gpu, const ImageShape& weights, const CallView& call) {
    const GpuSelection selection(gpu);
    return PlanHandle{gpu, plan_shape(lossless_image(weights), call_shape_of(call))};
  });
  // Does a first call's set-up now, since that call may come during graph capture.
  module.def("ready_gpu", [](int gpu, bool for_fp4, bool quantizes_x) {
    const GpuSelection selection(gpu);
    if (for_fp4) {
      current_device_caps(/*with_native_kernels=*/quantizes_x);
    } else {
      lossless::current_gpu_for(lossless::Kind::bf16);
    }
  });
}

}  // namespace perclock::internal
