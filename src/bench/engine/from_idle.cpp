#include "bench/engine/from_idle.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <span>

#include "bench/model/method.hpp"
#include "bench/stats/order.hpp"

namespace perclock::internal {
namespace {

struct Schedule {
  double mean_rest_s;
  double block_s;
  int blocks;
};

Schedule schedule_for(const std::vector<double>& windows_s, DeviceKind device,
                      const Settings& settings) {
  const bool on_gpu = device == DeviceKind::cuda;
  const double rest_s = on_gpu ? 1.5 * power_period_s : 0.05;
  const double rests = settings.order == Order::fixed ? 1 : static_cast<double>(windows_s.size());
  const double block_s = std::accumulate(windows_s.begin(), windows_s.end(), rests * rest_s);
  const double pairs = settings.budget_s ? std::ceil(*settings.budget_s / block_s / 2)
                                         : std::min((on_gpu ? 25 : 2) / block_s / 2, 10.0);
  return {rest_s, block_s, std::max(min_blocks, 2 * static_cast<int>(pairs))};
}

// On a GPU, for one to two of the power controller's periods. With rests of one length, a case
// could meet the same part of that cycle in every turn.
void rest(Session& session, double mean_s, std::mt19937_64& random) {
  const double share = std::ldexp(static_cast<double>(random()), -64);
  const double seconds = mean_s * (1 + share) / 1.5;
  const int pieces = 1 + static_cast<int>(seconds / longest_queue_s);
  for (int piece = 0; piece < pieces; ++piece) {
    session.device().rest(seconds / pieces);
    session.collect();
  }
}

void take_turn(Session& session, const WindowSeries& series, double length_s, int block) {
  std::vector<Window>& windows = session.recording().windows;
  const std::size_t first = windows.size();
  // The estimated call time leaves out the set-up, which shows only between two windows.
  const bool has_setup = session.recording().cases[series.case_index].description.has_setup;
  double window_s = series.expected_s;
  for (double left_s = length_s; windows.size() == first || left_s > window_s / 2;) {
    const bool knows_pace = !has_setup || windows.size() >= first + 2;
    const int batch =
        knows_pace ? std::max(1, static_cast<int>(std::min(left_s, 0.2) / window_s)) : 1;
    for (int i = 0; i < batch; ++i)
      session.enqueue(series, Regime::from_idle, Phase::warmup, block);
    session.collect();
    const double spent_s = end_s(windows.back().timing) - windows[first].timing.start_s;
    const auto count = static_cast<double>(windows.size() - first);
    window_s = has_setup && count > 1 ? (spent_s - windows[first].timing.elapsed_s) / (count - 1)
                                      : spent_s / count;
    left_s = windows.size() < most_windows ? length_s - spent_s : 0;
  }
  // Only now, so that a turn that was cut short does not pass for a whole one.
  for (Window& window : std::span(windows).subspan(first)) window.phase = Phase::measured;
}

}  // namespace

double from_idle_length_s(const std::vector<double>& windows_s, DeviceKind device,
                          const Settings& settings) {
  const Schedule schedule = schedule_for(windows_s, device, settings);
  return schedule.blocks * schedule.block_s;
}

Ending run_from_idle(Session& session) {
  constexpr double longest_window_s = 25e-3;
  const Recording& recording = session.recording();
  const Settings& settings = recording.settings;
  std::vector<double> lengths_s;
  std::vector<WindowSeries> series_by_case;
  for (const Case& each : recording.cases) {
    lengths_s.push_back(each.window_s.value_or(0));
    series_by_case.push_back(session.lone_series(series_by_case.size(), Regime::from_idle,
                                                 std::min(lengths_s.back(), longest_window_s)));
  }

  const Schedule schedule = schedule_for(lengths_s, session.device().info().kind, settings);
  const bool fixed = settings.order == Order::fixed;
  BalancedOrder order(series_by_case.size(), settings.seed);
  std::mt19937_64 random(settings.seed);
  for (int block = 0; block < schedule.blocks; ++block) {
    std::vector<std::size_t> round = order.next_round();
    if (fixed) std::ranges::sort(round);
    for (const std::size_t index : round) {
      session.isolate(index);
      if (!fixed || index == 0) rest(session, schedule.mean_rest_s, random);
      take_turn(session, series_by_case[index], lengths_s[index], block);
    }
  }
  return settings.budget_s ? Ending::budget : Ending::cap;
}

}  // namespace perclock::internal
