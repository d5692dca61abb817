#include "bench/analysis/blocks.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"
#include "bench/stats/settling.hpp"

namespace perclock::internal {
namespace {

void average(BlockMean& block, double stamp_cost_s) {
  double calls = 0;
  double seconds = 0;
  double cycles = 0;
  bool counted = true;
  for (const Window& window : block.windows) {
    const Timing& timing = window.timing;
    // Noise can make the window of a tiny call shorter than an average empty one.
    const double stamps_s = (window.separated ? window.calls : 1) * stamp_cost_s;
    const double net_s = std::max({timing.elapsed_s - stamps_s, timing.elapsed_s / 100, 1e-12});
    calls += window.calls;
    seconds += net_s;
    // Cycles lose the same share as time, which leaves the window's clock as it was counted.
    counted = counted && timing.cycles > 0 && timing.elapsed_s > 0;
    if (counted) cycles += timing.cycles.value_or(0) * net_s / timing.elapsed_s;
  }
  block.time_s = seconds / calls;
  if (counted) block.cycles = cycles / calls;
}

using Jump = double (*)(const std::vector<BlockMean>& blocks, std::size_t index);

// Within a block, or on entering it.
double clock_jump(const std::vector<BlockMean>& blocks, std::size_t index) {
  const auto step = [](const Window& from, const Window& to) {
    return std::abs(std::log(mean_clock_hz({&to, 1}) / mean_clock_hz({&from, 1})));
  };
  const std::vector<Window>& windows = blocks[index].windows;
  const Window& before = index > 0 ? blocks[index - 1].windows.back() : windows.front();
  return std::max(step(windows.front(), windows.back()), step(before, windows.front()));
}

double cycle_jump(const std::vector<BlockMean>& blocks, std::size_t index) {
  const auto per_call = [](const Window& each) {
    return std::max(1.0, each.timing.cycles.value_or(0)) / each.calls;
  };
  const auto [least, most] = std::ranges::minmax(blocks[index].windows, {}, per_call);
  return std::log(per_call(most) / per_call(least));
}

std::vector<double> weights_by(Jump jump, double least_scale, const std::vector<BlockMean>& base,
                               const std::vector<BlockMean>& other) {
  std::vector<double> jumps(std::min(base.size(), other.size()));
  for (std::size_t i = 0; i < jumps.size(); ++i) jumps[i] = std::max(jump(base, i), jump(other, i));
  // Where most blocks hold a jump, the few that do not must not decide alone.
  const double scale = std::max(least_scale, jumps.empty() ? 0 : 2 * median(jumps));
  std::vector<double> weights = std::move(jumps);
  for (double& each : weights) each = 1 / (1 + (each / scale) * (each / scale));
  return weights;
}

}  // namespace

std::vector<BlockMean> blocks_of(const Recording& recording, std::size_t case_index, Regime regime,
                                 Phase phase) {
  std::vector<BlockMean> blocks;
  for (const Window& window : recording.windows) {
    if (window.case_index != case_index || window.regime != regime || window.phase != phase) {
      continue;
    }
    if (blocks.empty() || blocks.back().windows.back().block != window.block) blocks.emplace_back();
    blocks.back().windows.push_back(window);
  }
  for (BlockMean& block : blocks) average(block, recording.cases[case_index].stamp_cost_s);
  return blocks;
}

Series series_of(const std::vector<BlockMean>& blocks) {
  Series series;
  for (const BlockMean& block : blocks) {
    series.time_s.push_back(block.time_s);
    if (!block.cycles) continue;
    series.cycles.push_back(*block.cycles);
    series.clock_hz.push_back(*block.cycles / block.time_s);
  }
  if (series.cycles.size() != blocks.size()) series.cycles = series.clock_hz = {};
  return series;
}

double median_time_s(const std::vector<BlockMean>& blocks) {
  return median(series_of(blocks).time_s);
}

bool does_no_work(const Recording& recording, std::size_t case_index) {
  const Case& each = recording.cases[case_index];
  if (!each.eager || escapes(each)) return false;
  const bool none_traced = each.trace && operations_in(*each.trace) == 0;
  if (!is_queued(each.launch)) return none_traced;
  // CUPTI can miss work, so an empty trace is not enough if the stamps saw some.
  const double least_s = (none_traced ? 4 : 1) * shortest_real_call_s;
  return std::ranges::any_of(recording.regimes, [&](const RegimeRun& run) {
    const std::vector<BlockMean> blocks = blocks_of(recording, case_index, run.regime);
    return !blocks.empty() && median_time_s(blocks) < least_s;
  });
}

std::optional<double> overlapped_period_s(const Recording& recording, std::size_t case_index) {
  // A well-behaved kernel hides its launch and its prologue, in use as in a benchmark.
  constexpr double launch_latency_s = 2.5e-6;
  const auto probe = [&](Phase phase) {
    return blocks_of(recording, case_index, recording.regimes.back().regime, phase);
  };
  const std::vector<BlockMean> overlapped = probe(Phase::overlapped);
  const std::vector<BlockMean> separated = probe(Phase::separated);
  if (overlapped.empty() || separated.empty()) return std::nullopt;
  const double latency_s = std::ranges::min(series_of(separated).time_s);
  const double mean_s = std::ranges::min(series_of(overlapped).time_s);
  // The window holds one whole call, and a period for each of the others.
  const int calls = overlapped[0].windows[0].calls;
  const double period_s = calls > 1 ? (calls * mean_s - latency_s) / (calls - 1) : mean_s;
  if (latency_s - period_s < std::max(launch_latency_s, 0.2 * latency_s)) return std::nullopt;
  return period_s > 0 ? period_s : mean_s;
}

double duty_of(const std::vector<BlockMean>& blocks) {
  double busy_s = 0;
  double span_s = 0;
  for (const BlockMean& block : blocks) {
    for (const Window& window : block.windows) busy_s += window.timing.elapsed_s;
    span_s += end_s(block) - start_s(block);
  }
  return blocks.empty() ? 1 : busy_s / span_s;
}

int late_windows(const Recording& recording, std::size_t case_index, Regime regime) {
  return static_cast<int>(std::ranges::count_if(recording.windows, [&](const Window& window) {
    return window.timing.gate_timed_out && window.case_index == case_index &&
           window.regime == regime && window.phase == Phase::measured;
  }));
}

double miss_rate(const Recording& recording) {
  return miss_rate(/*stops_on_precision=*/!recording.settings.budget_s);
}

Unknown no_cycles(const Recording& recording) {
  if (is_crowded(recording)) return {"other work left a window's two stamps no SM in common"};
  const Known<std::string>& counter = recording.environment.device.cycle_counter;
  return {counter ? "the cycle counter did not run in every window" : counter.reason()};
}

std::vector<double> weights_by_clock(const std::vector<BlockMean>& base,
                                     const std::vector<BlockMean>& other) {
  constexpr double usual_clock_step = 0.02;
  return weights_by(clock_jump, usual_clock_step, base, other);
}

std::vector<double> weights_by_clock_and_cycles(const std::vector<BlockMean>& base,
                                                const std::vector<BlockMean>& other) {
  constexpr double negligible_jump = 1e-4;
  std::vector<double> weights = weights_by(cycle_jump, negligible_jump, base, other);
  std::ranges::transform(weights, weights_by_clock(base, other), weights.begin(),
                         std::multiplies());
  return weights;
}

}  // namespace perclock::internal
