#include "app/audit.hpp"

#include "core/format.hpp"
#include "core/text.hpp"
#include "device/cuda/cuda_device.hpp"
#include "perclock/error.hpp"
#include "workloads/operands/generator.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

void fall_back_to_host(Request& request) {
  const Settings& settings = request.settings;
  const bool needs_gpu =
      settings.expect_clock_hz || settings.launch ||
      settings.regime.value_or(RegimeChoice::interleaved) != RegimeChoice::interleaved;
  const Known<int> gpus = count_gpus();
  if (gpus || needs_gpu) return;
  request.device = {std::nullopt};
  request.notes.push_back(
      formatted("There is no usable GPU ({}), so this measured the host's CPU.", gpus.reason()));
}

void plan_audit(Request& request, const std::string& workload, std::vector<std::string> kinds) {
  const Spec spec(workload);
  if (spec.kind() == "spin") throw InputError("audit varies operands, and spin has none");
  if (spec.has("operands") || spec.has("name")) {
    throw InputError(workload + ": audit sets operands= and name= itself; use --operands");
  }
  if (spec.has("a") && spec.has("b")) {
    throw InputError(workload + ": with both a= and b= fixed, audit has nothing to vary");
  }
  if (kinds.empty()) {
    // A GPU's speed follows the power of the operands' bits; a CPU's may fall on denormals.
    kinds = {"normal", "integers", "zeros:0.9", "zeros"};
    if (kind_of(request.device) == DeviceKind::host) kinds = {"normal", "denormal", "zeros"};
  }
  request.job = Job::audit;
  std::string varied;
  if (spec.has("a")) varied = "b=";
  if (spec.has("b")) varied = "a=";
  for (const std::string& kind : kinds) {
    request.cases.push_back(
        {formatted("{0},operands={1},name={2}{1}", workload, folded(kind), varied)});
  }
}

}  // namespace perclock::internal
