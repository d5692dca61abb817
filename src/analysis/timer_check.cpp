#include "analysis/timer_check.hpp"

#include <cmath>

#include "core/format.hpp"

namespace perclock::internal {
namespace {

DeviceCheck held_to(const char* name, double found, double expected, double tolerance) {
  return {name,
          std::abs(found - expected) <= tolerance ? CheckOutcome::passed : CheckOutcome::failed,
          formatted("{:.4f}×, and should be {:g} ± {:g}", found, expected, tolerance)};
}

}  // namespace

std::vector<DeviceCheck> judge_timer(const Result& chains) {
  const std::vector<Measurement>& all = chains.measurements;
  for (const Measurement& each : all) {
    if (!each.cycles) return {{"timer", CheckOutcome::failed, each.cycles.reason()}};
  }
  const auto time_s = [&](std::size_t i) { return all.at(i).time_s->value; };
  const auto cycles = [&](std::size_t i) { return all.at(i).cycles->value; };
  // What a launch costs cancels in a difference.
  const auto step_s = [&](std::size_t longer, std::size_t shorter) {
    return (time_s(longer) - time_s(shorter)) /
           (timer_check_steps.at(longer) - timer_check_steps.at(shorter));
  };
  return {held_to("timer: the same work twice", time_s(1) / time_s(0), 1, 0.005),
          held_to("timer: 5% more work, in time", time_s(2) / time_s(0), 1.05, 0.01),
          held_to("timer: 5% more work, in cycles", cycles(2) / cycles(0), 1.05, 0.005),
          held_to("timer: short calls against long ones", step_s(4, 3) / step_s(0, 3), 1, 0.05)};
}

DeviceCheck judge_timer_rate(double window_s, double host_s) {
  return held_to("timer: against the host's clock", window_s / host_s, 1, 0.01);
}

}  // namespace perclock::internal
