#include "tools/peak/probes/sweep.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cuda/runtime.hpp"
#include "tools/peak/probes/mma.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {

void sweep_probe(BufferPool& pool, const std::string& cubin, ProbeResult& result) {
  // Long enough that filling the pipe is under 0.1% of it.
  constexpr double cycles_a_launch = 1e6;
  const Probe& probe = find_probe(result.name);
  const LoadedCode code = load_code(cubin);
  Check check;

  const auto run = [&](const ProbeLaunch& shape) {
    ProbeWorkload workload(pool, probe, code, shape, {});
    std::array<double, 3> cycles{};
    for (double& each : cycles) {
      workload.poison_outputs();
      workload.launch(nullptr, 0);
      each = workload.cycles();
    }
    result.check = check += workload.check_outputs(0);
    std::ranges::sort(cycles);
    return cycles[1];
  };
  const auto measure = [&](bool zeros, int sms, int warps, int chains) {
    const Generator values{zeros ? OperandKind::zeros : OperandKind::normal};
    ProbeLaunch shape{sms, warps, chains, 1, values, values};
    if (!probe.is_control) {
      shape.trips = 16;
      shape.trips =
          static_cast<int>(std::ceil(shape.trips * cycles_a_launch / std::max(run(shape), 100.0)));
    }
    result.runs.push_back({zeros, sms, warps, chains,
                           std::int64_t{shape.trips} * per_trip(probe, current_arch()),
                           run(shape)});
  };

  const int all_sms = device_attribute(cudaDevAttrMultiProcessorCount);
  for (const int warps : warp_counts(probe)) {
    for (const int chains : chain_counts(probe)) {
      if (!probe.is_control) measure(false, all_sms, warps, chains);
      measure(true, all_sms, warps, chains);
    }
  }
  const ProbeRun best = *best_run(result);
  for (int sms = all_sms / 4; sms > 1; sms /= 4) measure(best.zeros, sms, best.warps, best.chains);
  measure(best.zeros, 1, best.warps, best.chains);
}

}  // namespace perclock::internal
