#include "bench/engine/sustained.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "bench/analysis/comparison.hpp"
#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"
#include "bench/stats/settling.hpp"

namespace perclock::internal {
namespace {

constexpr double period_s = power_period_s;
constexpr double sustained_window_s = period_s / 40;

// A turn ends early if a period's mean clock is this close to that of the period before. It runs
// long only for a clock that has not settled at all: noise is better met with more blocks.
constexpr double plainly_settled = settled_tolerance / 2;
constexpr double shortest_turn_s = 2 * period_s;
constexpr double usual_turn_s = 3 * period_s;
constexpr double longest_turn_s = 5 * period_s;

// From idle the chip warms up, so its clock drifts for some seconds longer than after a switch.
constexpr double lead_in_s = 3 * period_s;

// Blocks beyond the fewest are added only if they will end within this time.
constexpr double cap_s = 33 * period_s;

// A lone case runs without a break, so its blocks are neighbours. Longer ones are less alike.
constexpr double lone_block_s = 2 * period_s;

// Without a budget a lone case runs until its last four periods drift and spread by less than this,
// but not so long that the whole run takes over ten seconds.
constexpr double settled_drift = 0.001;
constexpr double settled_spread = 0.004;
constexpr double lone_deadline_s = 9 * period_s;

// No other case cancels a lone case's drift, so a budget lets it warm up for longer.
constexpr double lone_lead_in_s = 6 * period_s;
constexpr double longest_lone_lead_in_s = 30 * period_s;

// Past this many blocks, a budget buys longer turns, which settle better.
constexpr int most_budgeted_blocks = 12;

double whole_periods(double seconds) { return std::floor(seconds / period_s) * period_s; }

}  // namespace

Sustained::Sustained(Session& session)
    : session_(session),
      series_(session.series_by_case(Regime::sustained, sustained_window_s, Predecessor::itself)),
      order_(session.case_count(), session.recording().settings.seed) {}

double Sustained::shortest_run_s(std::size_t cases) {
  if (cases == 1) return (1 + min_blocks) * period_s;
  return min_blocks * static_cast<double>(cases) * shortest_turn_s;
}

double Sustained::longest_run_s(std::size_t cases) {
  if (cases == 1) return lone_deadline_s;
  return lead_in_s + std::max(cap_s, min_blocks * static_cast<double>(cases) * usual_turn_s);
}

Ending Sustained::run(std::optional<double> budget_s) {
  const bool alone = series_.size() == 1;
  if (!budget_s) return alone ? run_alone_until_settled() : run_until_precise();
  const double deadline_s = now_s() + *budget_s;
  if (alone) {
    run_budgeted_alone(deadline_s);
  } else {
    run_budgeted(deadline_s);
  }
  return Ending::budget;
}

void Sustained::run_budgeted(double deadline_s) {
  const auto cases = static_cast<int>(series_.size());
  const double budget_s = deadline_s - now_s();
  const int pairs = static_cast<int>(budget_s / (2 * cases * (usual_turn_s + period_s)));
  const int blocks = std::clamp(2 * pairs, min_blocks, most_budgeted_blocks);
  const double measured_s = std::max(period_s, whole_periods(budget_s / (blocks * cases) / 2));
  for (int turns_left = blocks * cases; block_ < blocks; ++block_) {
    for (const std::size_t index : order_.next_round()) {
      const double share_s = std::max(shortest_turn_s, (deadline_s - now_s()) / turns_left--);
      take_turn(index, {share_s, share_s, measured_s});
    }
  }
}

void Sustained::run_budgeted_alone(double deadline_s) {
  const double budget_s = deadline_s - now_s();
  const double to_measure_s =
      budget_s - std::clamp(budget_s / 3, lone_lead_in_s, longest_lone_lead_in_s);
  const int blocks =
      std::clamp(static_cast<int>(to_measure_s / lone_block_s), min_blocks, most_budgeted_blocks);
  const double measured_s = std::max(period_s, whole_periods(to_measure_s / blocks));
  for (; block_ < blocks; ++block_) {
    const double later_s = (blocks - 1 - block_) * measured_s;
    const double share_s = std::max(measured_s, deadline_s - later_s - now_s());
    take_turn(0, {share_s, share_s, measured_s});
  }
}

Ending Sustained::run_until_precise() {
  const auto cases = static_cast<int>(series_.size());
  const double start_s = now_s() + lead_in_s;
  const double deadline_s = start_s + std::max(cap_s, min_blocks * cases * usual_turn_s);
  double lead_s = lead_in_s;
  for (int look = min_blocks;; look = next_look(look)) {
    for (int turns_left = (look - block_) * cases; block_ < look; ++block_) {
      for (const std::size_t index : order_.next_round()) {
        // A turn may wait for the clock with time that the turns after it do not need.
        const double spare_s = deadline_s - now_s() - lead_s - --turns_left * usual_turn_s;
        const double most_s = std::clamp(spare_s, usual_turn_s, longest_turn_s);
        take_turn(index, {lead_s + shortest_turn_s, lead_s + most_s, period_s});
        lead_s = 0;
      }
    }
    if (precision_reached(session_.recording(), Regime::sustained)) return Ending::precision;
    if ((now_s() - start_s) / look * next_look(look) > cap_s) return Ending::cap;
  }
}

Ending Sustained::run_alone_until_settled() {
  session_.isolate(0);
  std::vector<Window>& windows = session_.recording().windows;
  std::vector<std::size_t> starts{windows.size()};  // of each period, and the end of the last
  const auto periods = [&](std::size_t back, std::size_t count) {
    const std::size_t first = starts[starts.size() - 1 - back];
    return std::span(windows).subspan(first, starts[starts.size() - 1 - back + count] - first);
  };
  const auto measure_last_periods = [&] {
    const int blocks = std::min(min_blocks, static_cast<int>(starts.size()) - 2);
    for (int block = 0; block < blocks; ++block) {
      for (Window& window : periods(blocks - block, 1)) {
        window.phase = Phase::measured;
        window.block = block;
      }
    }
  };

  Ending ending = Ending::unfinished;
  try {
    for (double until_s = now_s() + period_s; ending == Ending::unfinished; until_s += period_s) {
      session_.keep_busy(series_[0], Phase::warmup, /*block=*/min_blocks, until_s);
      starts.push_back(windows.size());
      if (starts.size() < min_blocks + 2) continue;
      if (session_.elapsed_s() + period_s > lone_deadline_s) ending = Ending::cap;
      const auto clock_hz = [&](std::size_t back, std::size_t count) {
        return mean_clock_hz(periods(back, count));
      };
      const auto [least, most] =
          std::minmax({clock_hz(1, 1), clock_hz(2, 1), clock_hz(3, 1), clock_hz(4, 1)});
      if (std::abs(clock_hz(2, 2) / clock_hz(4, 2) - 1) < settled_drift &&
          most / least - 1 < settled_spread) {
        ending = Ending::precision;
      }
    }
  } catch (const Interrupted&) {
    measure_last_periods();
    throw;
  }
  measure_last_periods();
  return ending;
}

void Sustained::take_turn(std::size_t case_index, const Turn& turn) {
  if (series_.size() > 1 || block_ == 0) session_.isolate(case_index);
  std::vector<Window>& windows = session_.recording().windows;
  const std::size_t first = windows.size();
  const auto so_far = [&] { return std::span(windows).subspan(first); };
  const double start_s = now_s();
  const auto has_settled = [&] {
    const bool early = now_s() - start_s < turn.least_s + period_s / 2;
    const auto movement = clock_movement(so_far(), windows_in_last(so_far(), turn.measured_s));
    return movement && *movement <= (early ? plainly_settled : settled_tolerance);
  };

  session_.keep_busy(series_[case_index], Phase::warmup, block_, start_s + turn.least_s);
  while (now_s() + period_s / 2 < start_s + turn.most_s && !has_settled()) {
    session_.keep_busy(series_[case_index], Phase::warmup, block_, now_s() + period_s);
  }
  for (Window& window : so_far().last(windows_in_last(so_far(), turn.measured_s))) {
    window.phase = Phase::measured;
  }
}

}  // namespace perclock::internal
