#include "bench/analysis/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "bench/analysis/blocks.hpp"
#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

// Over the blocks that both finished.
std::vector<double> ratios(const std::vector<double>& top, const std::vector<double>& bottom) {
  std::vector<double> result(std::min(top.size(), bottom.size()));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = top[i] / bottom[i];
  return result;
}

struct Ratios {
  std::vector<double> time;
  std::vector<double> cycles;
  std::vector<double> clock;
};

// A lone slow call moves a short comparison by more than all its other noise. So the values come
// from the steady blocks, and the intervals from all. If the two disagree, the slow calls are a
// trait of one case, and must count in full.
void centre_on_steady_blocks(Comparison& c, const Ratios& blocks, std::span<const double> weights) {
  if (!c.cycle_speedup) return;
  const double time = geometric_mean(blocks.time, weights);
  const double cycles = geometric_mean(blocks.cycles, weights);
  const double clock = geometric_mean(blocks.clock, weights);
  if (!holds(*c.speedup, time) || !holds(*c.cycle_speedup, cycles) || !holds(*c.clock_ratio, clock))
    return;
  c.speedup = Estimate{time, c.speedup->low, c.speedup->high};
  c.cycle_speedup = Estimate{cycles, c.cycle_speedup->low, c.cycle_speedup->high};
  c.clock_ratio = Estimate{clock, c.clock_ratio->low, c.clock_ratio->high};
}

ClockSharing sharing_of(const Recording& recording, const Comparison& c) {
  if (c.regime != Regime::interleaved || !counts_a_true_clock(recording) || !c.clock_ratio) {
    return ClockSharing::shared;
  }
  if (sets_its_own_clock(recording, c.baseline) || sets_its_own_clock(recording, c.candidate)) {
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
bool launches_allow(const Recording& recording, const Comparison& c, Verdict verdict) {
  const bool baseline_direct = recording.cases[c.baseline].launch == Launch::direct;
  const bool candidate_direct = recording.cases[c.candidate].launch == Launch::direct;
  return baseline_direct == candidate_direct ||
         verdict == (candidate_direct ? Verdict::faster : Verdict::slower);
}

Known<double> loop_speedup(const Case& base, const Series& base_series, const Case& other,
                           const Series& other_series) {
  if (!base.eager || !other.eager) return Unknown{"only the user's code on a GPU has a host time"};
  if (base_series.time_s.empty() || other_series.time_s.empty())
    return Unknown{"the run ended before both cases finished a block"};
  return std::max(base.eager->host_s, median(base_series.time_s)) /
         std::max(other.eager->host_s, median(other_series.time_s));
}

Verdict judge(const Recording& recording, const Comparison& c, std::size_t blocks) {
  if (!can_win(recording, c.baseline) || !can_win(recording, c.candidate)) return Verdict::invalid;
  if (blocks < min_blocks || c.sharing == ClockSharing::calls_too_long) return Verdict::unresolved;
  if (late_windows(recording, c.baseline, c.regime) +
          late_windows(recording, c.candidate, c.regime) >
      0) {
    return Verdict::unresolved;
  }
  const double margin = recording.settings.margin;
  const Verdict by_time = verdict_of(*c.speedup, margin);
  // At different clocks, time answers "which is faster at the same clock?" only if cycles agree.
  if (c.sharing == ClockSharing::clocks_differ && verdict_of(*c.cycle_speedup, margin) != by_time) {
    return Verdict::unresolved;
  }
  return launches_allow(recording, c, by_time) ? by_time : Verdict::unresolved;
}

// `graphs` is how many take turns among the blocks.
Comparison compare_blocks(const Recording& recording, std::size_t baseline, std::size_t candidate,
                          Regime regime, std::size_t graphs) {
  const std::vector<BlockMean> base_blocks = blocks_of(recording, baseline, regime);
  const std::vector<BlockMean> other_blocks = blocks_of(recording, candidate, regime);
  const Series base = series_of(base_blocks);
  const Series other = series_of(other_blocks);
  const Ratios by_block{.time = ratios(base.time_s, other.time_s),
                        .cycles = ratios(base.cycles, other.cycles),
                        .clock = ratios(other.clock_hz, base.clock_hz)};
  const std::size_t blocks = by_block.time.size();
  const bool is_weighted =
      regime == Regime::interleaved && counts_a_true_clock(recording) && !by_block.clock.empty();
  const std::vector<double> weights =
      is_weighted ? weights_by_clock(base_blocks, other_blocks) : std::vector(blocks, 1.0);
  // Bonferroni's correction for the number of candidates.
  const double alpha = miss_rate(recording) /
                       recording.candidates.value_or(static_cast<int>(recording.cases.size()) - 1);
  const auto estimate = [&](const std::vector<double>& samples) -> Known<Estimate> {
    if (blocks == 0) return Unknown{"the run ended before both cases finished a block"};
    if (samples.empty()) return no_cycles(recording);
    const Estimate in_time = geometric_mean_interval(samples, weights, alpha);
    if (graphs == 1) return in_time;
    return widened(
        in_time,
        std::max(relative_half_width(in_time),
                 relative_half_width(interval_between_sources(samples, weights, graphs, alpha))));
  };

  Comparison c;
  c.baseline = baseline;
  c.candidate = candidate;
  c.regime = regime;
  c.speedup = estimate(by_block.time);
  c.cycle_speedup = estimate(by_block.cycles);
  c.clock_ratio = estimate(by_block.clock);
  if (is_weighted)
    centre_on_steady_blocks(c, by_block, weights_by_clock_and_cycles(base_blocks, other_blocks));
  c.loop_speedup = loop_speedup(recording.cases[baseline], base, recording.cases[candidate], other);
  c.sharing = sharing_of(recording, c);
  c.verdict = judge(recording, c, blocks);
  return c;
}

bool is_known(const Estimate& speedup, double margin) {
  constexpr double widest = 0.02;
  const double tenth_of_gap = std::abs(std::log(speedup.value)) / 10;
  return precise_enough(speedup, margin) ||
         (names_a_winner(verdict_of(speedup, margin)) &&
          relative_half_width(speedup) < std::min(tenth_of_gap, widest));
}

}  // namespace

Verdict verdict_of(const Estimate& speedup, double margin) {
  const double above = 1 + margin;
  const double below = 1 / above;
  if (speedup.low > above) return Verdict::faster;
  if (speedup.high < below) return Verdict::slower;
  return speedup.low >= below && speedup.high <= above ? Verdict::same : Verdict::unresolved;
}

bool host_reverses(const Comparison& c) {
  if (!c.loop_speedup) return false;
  if (*c.loop_speedup > clear_host_gap) return c.verdict == Verdict::slower;
  return *c.loop_speedup < 1 / clear_host_gap && c.verdict == Verdict::faster;
}

bool is_invalid(const Recording& recording, std::size_t case_index) {
  return recording.cases[case_index].check.wrong > 0 || does_no_work(recording, case_index);
}

bool is_invalid(const Recording& recording, const Comparison& c) {
  return is_invalid(recording, c.baseline) || is_invalid(recording, c.candidate);
}

bool can_win(const Recording& recording, std::size_t case_index) {
  return !is_invalid(recording, case_index) && !recording.cases[case_index].description.diagnostic;
}

bool sets_its_own_clock(const Recording& recording, std::size_t case_index) {
  const Series series = series_of(blocks_of(recording, case_index, Regime::interleaved));
  return counts_a_true_clock(recording) && !series.time_s.empty() &&
         geometric_mean_interval(series.time_s, miss_rate(recording)).value > longest_shared_call_s;
}

Comparison compare_case(const Recording& recording, std::size_t candidate, Regime regime,
                        std::size_t baseline) {
  return compare_blocks(
      recording, baseline, candidate, regime,
      std::max(graphs_of(recording, baseline, regime), graphs_of(recording, candidate, regime)));
}

bool precision_reached(const Recording& recording, Regime regime) {
  const double margin = recording.settings.margin;
  if (recording.cases.size() == 1) {
    const Series lone = series_of(blocks_of(recording, 0, regime));
    return is_invalid(recording, 0) ||
           precise_enough(level_interval(lone.time_s, miss_rate(recording)), margin);
  }
  for (std::size_t candidate = 1; candidate < recording.cases.size(); ++candidate) {
    // More blocks do not narrow the spread between graphs.
    const Comparison c = compare_blocks(recording, 0, candidate, regime, /*graphs=*/1);
    if (!is_invalid(recording, c) && !is_known(*c.speedup, margin)) return false;
  }
  return true;
}

}  // namespace perclock::internal
