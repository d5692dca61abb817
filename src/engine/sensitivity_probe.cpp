#include "engine/sensitivity_probe.hpp"

#include <algorithm>

namespace perclock::internal {
namespace {

constexpr int rounds = 6;
constexpr double probe_window_s = 1e-3;
constexpr double heater_window_s = 10e-3;
constexpr int preheat_windows = 25;
constexpr double first_rest_s = 0.05;
constexpr double rest_per_window = 5;

// During a longer call the clock leaves the level that it was handed.
constexpr double longest_call_s = 20e-3;

}  // namespace

SensitivityProbe::SensitivityProbe(Session& session)
    : session_(session),
      cadences_(session.cadences(Regime::sustained, probe_window_s, Predecessor::anything)),
      heater_(session.heater_cadence(heater_window_s)) {
  std::erase_if(cadences_, [&](const Cadence& cadence) {
    return session.pace_s(cadence.case_index) > longest_call_s;
  });
}

void SensitivityProbe::run_rested() {
  if (cadences_.empty()) return;
  session_.device().rest(first_rest_s);
  for (int round = 0; round < rounds; ++round) {
    for (const Cadence& cadence : cadences_) {
      session_.enqueue(cadence, Regime::sustained, Phase::rested, round);
      session_.collect();
      session_.device().rest(rest_per_window * std::max(probe_window_s, cadence.expected_s));
    }
  }
}

void SensitivityProbe::run_heated() {
  if (cadences_.empty()) return;
  for (int i = 0; i < preheat_windows; ++i) {
    session_.enqueue(heater_, Regime::sustained, Phase::warmup, 0);
  }
  for (int round = 0; round < rounds; ++round) {
    for (const Cadence& cadence : cadences_) {
      session_.enqueue(heater_, Regime::sustained, Phase::heated, round);
      session_.enqueue(cadence, Regime::sustained, Phase::heated, round);
    }
  }
  session_.collect();
}

}  // namespace perclock::internal
