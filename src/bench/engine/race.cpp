#include "bench/engine/race.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "bench/analysis/race.hpp"
#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"
#include "bench/stats/order.hpp"

namespace perclock::internal {
namespace {

// Triton's own timer takes about 0.13 s a candidate.
constexpr double heats_s_per_case = 0.03;
constexpr double race_s_per_case = 0.18;
constexpr int most_heats = 64;

// One block can be far off, so after it only a candidate that is this much slower drops out.
constexpr double hopeless = 1.5;

constexpr std::size_t most_finalists = 3;

using Entrants = std::vector<std::size_t>;

void enqueue_heat(Session& session, const std::vector<WindowSeries>& series, BalancedOrder& order,
                  const Entrants& entrants, int block) {
  for (int round = 0; round < 2; ++round) {
    for (const std::size_t index : order.next_round()) {
      if (std::ranges::count(entrants, index) > 0)
        session.enqueue(series[index], Regime::interleaved, Phase::measured, block);
    }
  }
}

// Returns those that are left, the fastest first.
Entrants run_heats(Session& session) {
  const Recording& recording = session.recording();
  const std::vector<WindowSeries> series =
      session.series_by_case(Regime::interleaved, /*window_s=*/0, Predecessor::other_case);
  Entrants entrants(series.size());
  std::iota(entrants.begin(), entrants.end(), 0);
  BalancedOrder order(series.size(), recording.settings.seed);
  const double deadline_s =
      session.device().now_s() + heats_s_per_case * static_cast<double>(series.size());
  for (int block = 0, look = 1;; look = look < min_blocks ? 2 * look : next_look(look)) {
    for (; block < look; ++block) enqueue_heat(session, series, order, entrants, block);
    session.collect();
    const std::vector<Estimate> gaps = gaps_to_leader(recording);
    std::erase_if(entrants, [&](std::size_t i) {
      return gaps[i].value > hopeless || (block >= min_blocks && gaps[i].low > within_reach);
    });
    std::ranges::sort(entrants, {}, [&](std::size_t i) { return gaps[i].value; });
    const bool is_known = std::ranges::all_of(std::span(entrants).subspan(1), [&](std::size_t i) {
      return precise_enough(gaps[i], recording.settings.margin);
    });
    if (block >= min_blocks &&
        (is_known || block >= most_heats || session.device().now_s() > deadline_s)) {
      std::erase_if(entrants, [&](std::size_t i) { return gaps[i].value > within_reach; });
      return entrants;
    }
  }
}

// The flushes between a race's calls lower its power, so the threshold is lower too.
bool came_near_the_limit(const Device& device) {
  const Known<double>& limit_w = device.info().power_limit_w;
  return limit_w && std::ranges::any_of(device.samples_since(0), [&](const TelemetrySample& each) {
           return each.power_w > 0.8 * unthrottled_power_share * *limit_w;
         });
}

// Turns last half a period, in a round and its mirror. So each finalist meets both halves of the
// power controller's cycle, and the same mean heat.
void run_finals(Session& session, const Entrants& finalists) {
  constexpr double window_s = 10e-3;
  constexpr double turn_s = power_period_s / 2;
  session.recording().regimes.push_back({Regime::sustained});
  std::vector<WindowSeries> series;
  for (const std::size_t index : finalists)
    series.push_back(session.lone_series(index, Regime::sustained, window_s));
  double start_s = session.device().now_s();
  for (int block = 0; block < 2; ++block) {
    for (WindowSeries& each : series) {
      session.keep_busy(each, Phase::warmup, block, start_s + turn_s / 5);
      session.keep_busy(each, Phase::measured, block, start_s += turn_s);
    }
    std::ranges::reverse(series);
  }
  session.recording().regimes.back().ending = Ending::cap;
}

}  // namespace

Ending run_race(Session& session) {
  Entrants finalists = run_heats(session);
  const Device& device = session.device();
  const bool all_keep_it_busy = std::ranges::all_of(finalists, [&](std::size_t i) {
    const Case& each = session.recording().cases[i];
    return is_queued(each.launch) && each.eager && each.eager->host_s < 0.8 * session.call_s(i);
  });
  const double left_s =
      race_s_per_case * static_cast<double>(session.case_count()) - device.now_s();
  const auto affordable = static_cast<std::size_t>(std::max(0.0, left_s / power_period_s));
  finalists.resize(std::min({finalists.size(), most_finalists, affordable}));
  if (finalists.size() > 1 && all_keep_it_busy && came_near_the_limit(device))
    run_finals(session, finalists);
  return Ending::cap;
}

}  // namespace perclock::internal
