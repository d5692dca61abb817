#include "bench/engine/burst.hpp"

#include <algorithm>

namespace perclock::internal {
namespace {

constexpr double full_rest_s = 0.1;

// Busy for a quarter of the time, no kernel comes near the power limit.
constexpr double rest_per_work = 3;

constexpr double burst_batch_s = 1e-3;
constexpr double window_overhead_s = 100e-6;

}  // namespace

Ending run_burst(Session& session, const Burst& burst) {
  Device& device = session.device();
  WindowSeries series = session.prepare_series(0, 1, /*flush=*/true, /*prime=*/false);
  session.add_graph_copies({&series, 1});
  const int batch =
      std::max(1, static_cast<int>(burst_batch_s / (series.expected_s + window_overhead_s)));
  const double rest_s = std::min(full_rest_s, rest_per_work * batch * session.call_s(0));

  double next_rest_s = full_rest_s;
  for (const Phase phase : {Phase::warmup, Phase::measured}) {
    const double length_s = phase == Phase::warmup ? burst.warmup_s : burst.measured_s;
    if (phase == Phase::warmup && length_s < series.expected_s) continue;
    const double deadline_s = device.now_s() + next_rest_s + length_s;
    int block = 0;
    do {
      device.rest(next_rest_s);
      next_rest_s = rest_s;
      for (int i = 0; i < batch; ++i) session.enqueue(series, Regime::interleaved, phase, block++);
      session.collect();
    } while (device.now_s() + rest_s < deadline_s && block < most_windows);
  }
  return Ending::budget;
}

}  // namespace perclock::internal
