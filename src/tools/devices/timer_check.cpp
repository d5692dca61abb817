#include "tools/devices/timer_check.hpp"

#include <cmath>

#include "base/format.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

DeviceCheck held_to(const char* name, double found, double expected, double tolerance) {
  return {name,
          std::abs(found - expected) <= tolerance ? CheckOutcome::passed : CheckOutcome::failed,
          formatted("{:.4f}×, and should be {:g} ± {:g}", found, expected, tolerance)};
}

}  // namespace

std::vector<DeviceCheck> judge_timer(const Result& chains) {
  // Medians, since a desktop takes the GPU for a moment now and then.
  std::vector<Series> all;
  for (const Measurement& each : chains.measurements) {
    if (!each.cycles) return {{"timer", CheckOutcome::failed, each.cycles.reason()}};
    all.push_back(series_of(blocks_of(chains.recording, each.case_index, each.regime)));
  }
  const auto time_s = [&](std::size_t i) { return median(all.at(i).time_s); };
  const auto cycles = [&](std::size_t i) { return median(all.at(i).cycles); };
  // What a launch costs cancels in a difference.
  const auto step_s = [&](std::size_t longer, std::size_t shorter) {
    return (time_s(longer) - time_s(shorter)) /
           (timer_check_steps.at(longer) - timer_check_steps.at(shorter));
  };
  std::vector checks{
      held_to("timer: the same work twice", time_s(1) / time_s(0), 1, 0.005),
      held_to("timer: 5% more work, in time", time_s(2) / time_s(0), 1.05, 0.01),
      held_to("timer: 5% more work, in cycles", cycles(2) / cycles(0), 1.05, 0.005),
      held_to("timer: short calls against long ones", step_s(4, 3) / step_s(0, 3), 1, 0.05)};
  for (DeviceCheck& each : checks) {
    if (each.outcome == CheckOutcome::failed && has_finding(chains, FindingCode::shared_device))
      each.detail += "; other work was using the GPU, so try again without it";
  }
  return checks;
}

DeviceCheck judge_timer_rate(double window_s, double host_s) {
  return held_to("timer: against the host's clock", window_s / host_s, 1, 0.01);
}

}  // namespace perclock::internal
