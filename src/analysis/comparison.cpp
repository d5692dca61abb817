#include "analysis/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "analysis/blocks.hpp"
#include "core/method.hpp"
#include "stats/interval.hpp"
#include "stats/settling.hpp"
#include "stats/stopping.hpp"

namespace perclock::internal {
namespace {

// Over the blocks that both finished.
std::vector<double> ratios(const std::vector<double>& top, const std::vector<double>& bottom) {
  std::vector<double> result(std::min(top.size(), bottom.size()));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = top[i] / bottom[i];
  return result;
}

// How far a case's clock jumped within a block, or on entering it.
double clock_step(const std::vector<BlockMean>& blocks, std::size_t index) {
  const auto step = [](const Window& from, const Window& to) {
    return std::abs(std::log(mean_clock_hz({&to, 1}) / mean_clock_hz({&from, 1})));
  };
  const std::vector<Window>& windows = blocks[index].windows;
  const Window& before = index > 0 ? blocks[index - 1].windows.back() : windows.front();
  return std::max(step(windows.front(), windows.back()), step(before, windows.front()));
}

// A mirrored order cancels a drift of the clock, but not a jump, which gives a block an error of
// about half its size. So an interleaved block counts by the inverse of its likely variance. The
// jump is read within each case, never between the two, so the weights cannot favour either.
std::vector<double> block_weights(const Recording& recording, Regime regime,
                                  const std::vector<BlockMean>& base,
                                  const std::vector<BlockMean>& other) {
  constexpr double usual_step = 0.02;
  std::vector<double> steps(std::min(base.size(), other.size()));
  if (regime == Regime::interleaved && counts_a_true_clock(recording)) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      steps[i] = std::max(clock_step(base, i), clock_step(other, i));
    }
  }
  // Where most blocks hold a jump, the few that do not must not decide alone.
  std::vector<double> weights = steps;
  std::ranges::sort(steps);
  const double scale = std::max(usual_step, steps.empty() ? 0 : 2 * steps[steps.size() / 2]);
  for (double& each : weights) each = 1 / (1 + (each / scale) * (each / scale));
  return weights;
}

ClockSharing sharing_of(const Recording& recording, const Comparison& c) {
  if (c.regime != Regime::interleaved || !counts_a_true_clock(recording) || !c.clock_ratio) {
    return ClockSharing::shared;
  }
  if (sets_its_own_clock(recording, 0) || sets_its_own_clock(recording, c.candidate)) {
    return ClockSharing::calls_too_long;
  }
  // Even a small gap in clock matters if it is what carries the time over the margin.
  const double margin = recording.settings.margin;
  const Verdict by_time = verdict_of(*c.speedup, margin);
  const double cycles = c.cycle_speedup->value;
  const bool tips_the_verdict =
      names_a_winner(by_time) && verdict_of({cycles, cycles, cycles}, margin) != by_time;
  return tips_the_verdict || names_a_winner(verdict_of(*c.clock_ratio, margin))
             ? ClockSharing::clocks_differ
             : ClockSharing::shared;
}

// A direct case's time includes the host's part, which the other's leaves out. So it can be shown
// to be the faster, but never the slower.
bool launches_allow(const Recording& recording, std::size_t candidate, Verdict verdict) {
  const bool baseline_direct = recording.cases[0].launch == Launch::direct;
  const bool candidate_direct = recording.cases[candidate].launch == Launch::direct;
  return baseline_direct == candidate_direct ||
         verdict == (candidate_direct ? Verdict::faster : Verdict::slower);
}

Verdict judge(const Recording& recording, const Comparison& c, std::size_t blocks) {
  if (is_void(recording, 0) || is_void(recording, c.candidate)) return Verdict::invalid;
  if (blocks < min_blocks || c.sharing == ClockSharing::calls_too_long) return Verdict::unresolved;
  if (late_windows(recording, 0, c.regime) + late_windows(recording, c.candidate, c.regime) > 0) {
    return Verdict::unresolved;
  }
  const double margin = recording.settings.margin;
  const Verdict by_time = verdict_of(*c.speedup, margin);
  // At different clocks, time answers "which is faster at the same clock?" only if cycles agree.
  if (c.sharing == ClockSharing::clocks_differ && verdict_of(*c.cycle_speedup, margin) != by_time) {
    return Verdict::unresolved;
  }
  return launches_allow(recording, c.candidate, by_time) ? by_time : Verdict::unresolved;
}

}  // namespace

Verdict verdict_of(const Estimate& speedup, double margin) {
  const double above = 1 + margin;
  const double below = 1 / above;
  if (speedup.low > above) return Verdict::faster;
  if (speedup.high < below) return Verdict::slower;
  return speedup.low >= below && speedup.high <= above ? Verdict::same : Verdict::unresolved;
}

bool is_void(const Recording& recording, std::size_t case_index) {
  return recording.cases[case_index].check.wrong > 0 || does_no_work(recording, case_index);
}

bool sets_its_own_clock(const Recording& recording, std::size_t case_index) {
  const Series series = series_of(blocks_of(recording, case_index, Regime::interleaved));
  return counts_a_true_clock(recording) && !series.time_s.empty() &&
         geometric_mean_interval(series.time_s, miss_rate(recording)).value > longest_shared_call_s;
}

Comparison compare_case(const Recording& recording, std::size_t candidate, Regime regime) {
  const std::vector<BlockMean> base_blocks = blocks_of(recording, 0, regime);
  const std::vector<BlockMean> other_blocks = blocks_of(recording, candidate, regime);
  const Series base = series_of(base_blocks);
  const Series other = series_of(other_blocks);
  const std::vector<double> weights = block_weights(recording, regime, base_blocks, other_blocks);
  const std::size_t blocks = weights.size();
  // Bonferroni's correction for the number of candidates.
  const double alpha = miss_rate(recording) /
                       recording.candidates.value_or(static_cast<int>(recording.cases.size()) - 1);
  const auto estimate = [&](const std::vector<double>& samples) -> Known<Estimate> {
    if (blocks == 0) return Unknown{"the run ended before both cases finished a block"};
    if (samples.empty()) return no_cycles(recording);
    return geometric_mean_interval(samples, weights, alpha);
  };

  Comparison c;
  c.candidate = candidate;
  c.regime = regime;
  c.speedup = estimate(ratios(base.time_s, other.time_s));
  c.cycle_speedup = estimate(ratios(base.cycles, other.cycles));
  c.clock_ratio = estimate(ratios(other.clock_hz, base.clock_hz));
  c.sharing = sharing_of(recording, c);
  c.verdict = judge(recording, c, blocks);
  return c;
}

bool precision_reached(const Recording& recording, Regime regime) {
  const double margin = recording.settings.margin;
  if (recording.cases.size() == 1) {
    const Series lone = series_of(blocks_of(recording, 0, regime));
    return is_void(recording, 0) ||
           precise_enough(level_interval(lone.time_s, miss_rate(recording)), margin);
  }
  for (std::size_t candidate = 1; candidate < recording.cases.size(); ++candidate) {
    const Comparison c = compare_case(recording, candidate, regime);
    if (c.verdict != Verdict::invalid && !precise_enough(*c.speedup, margin)) return false;
  }
  return true;
}

}  // namespace perclock::internal
