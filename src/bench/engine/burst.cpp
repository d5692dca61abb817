#include "bench/engine/burst.hpp"

#include <algorithm>
#include <span>

#include "bench/stats/settling.hpp"

namespace perclock::internal {
namespace {

constexpr double full_rest_s = 0.1;

// Busy for a quarter of the time, no kernel comes near the power limit.
constexpr double rest_per_work = 3;

constexpr double burst_batch_s = 1e-3;
constexpr double window_overhead_s = 100e-6;

// A clock this close to the card's highest has met no power limit, now or just before.
constexpr double top_clock_share = 0.97;

// At that clock samples differ only by noise, and this share of the time averages it out.
constexpr double unthrottled_share = 1.0 / 6;

bool ran_at_top_clock(std::span<const Window> windows, const DeviceInfo& device) {
  if (!device.lockable_clocks_mhz || device.lockable_clocks_mhz->empty()) return false;
  return mean_clock_hz(windows) >=
         top_clock_share * 1e6 * std::ranges::max(*device.lockable_clocks_mhz);
}

}  // namespace

Ending run_burst(Session& session, const Burst& burst) {
  Device& device = session.device();
  std::vector<Window>& windows = session.recording().windows;
  WindowSeries series = session.prepare_series(0, 1, /*flush=*/true, /*prime=*/false);
  session.add_graph_copies({&series, 1}, /*longest_per_case_s=*/0.02);
  const int batch =
      std::max(1, static_cast<int>(burst_batch_s / (series.expected_s + window_overhead_s)));
  const double rest_s = std::min(full_rest_s, rest_per_work * batch * session.call_s(0));

  const auto sample = [&](Phase phase, double length_s) {
    const double deadline_s = device.now_s() + length_s;
    for (int block = 0;; device.rest(rest_s)) {
      for (int i = 0; i < batch; ++i) session.enqueue(series, Regime::interleaved, phase, block++);
      session.collect();
      if (device.now_s() + rest_s >= deadline_s || block >= most_windows) return;
    }
  };

  if (ran_at_top_clock(std::span(windows).last(1), device.info())) {
    const std::size_t first = windows.size();
    sample(Phase::measured, unthrottled_share * burst.measured_s);
    const std::span taken = std::span(windows).subspan(first);
    if (ran_at_top_clock(taken, device.info())) return Ending::precision;
    for (Window& window : taken) window.phase = Phase::pilot;
  }
  device.rest(full_rest_s);
  if (burst.warmup_s >= series.expected_s) {
    sample(Phase::warmup, burst.warmup_s);
    device.rest(rest_s);
  }
  sample(Phase::measured, burst.measured_s);
  return Ending::budget;
}

}  // namespace perclock::internal
