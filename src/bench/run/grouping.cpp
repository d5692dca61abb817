#include "bench/run/grouping.hpp"

#include <algorithm>
#include <numeric>

#include "base/units.hpp"
#include "bench/engine/from_idle.hpp"
#include "bench/engine/plan.hpp"

namespace perclock::internal {
namespace {

// With the baseline, if no case fails.
std::vector<std::size_t> group_sizes(const Experiment& experiment) {
  std::vector<std::size_t> sizes;
  std::size_t left = experiment.cases.size() - 1;
  do {
    sizes.push_back(1 + next_group_candidates(experiment, left));
    left -= sizes.back() - 1;
  } while (left > 0);
  return sizes;
}

double turns_in(const Experiment& experiment) {
  const std::vector<std::size_t> sizes = group_sizes(experiment);
  return std::accumulate(sizes.begin(), sizes.end(), 0.0);
}

bool has_windows(const Experiment& experiment) { return experiment.cases[0].window_s.has_value(); }

bool is_sustained(const Experiment& experiment, DeviceKind device) {
  const Settings& settings = experiment.settings;
  return device == DeviceKind::cuda && !has_windows(experiment) && !settings.calls &&
         settings.regime != RegimeChoice::interleaved;
}

}  // namespace

std::size_t next_group_candidates(const Experiment& experiment, std::size_t candidates_left) {
  const std::size_t most = experiment.group_size - 1;
  const std::size_t groups = divide_up(candidates_left, most);
  return groups == 0 ? 0 : divide_up(candidates_left, groups);
}

void settle_settings(Experiment& experiment, DeviceKind device, std::vector<std::string>& notes) {
  Settings& settings = experiment.settings;
  if (has_windows(experiment)) {
    plan_from_idle(settings);
    return;
  }
  const std::vector<std::size_t> sizes = group_sizes(experiment);
  double needed_s = 0;
  for (const std::size_t size : sizes) needed_s += shortest_sustained_budget_s(size);
  if (is_sustained(experiment, device) && settings.budget_s.value_or(needed_s) < needed_s) {
    notes.push_back(give_up_sustained(settings, needed_s, experiment.cases.size()));
    settings.regime = RegimeChoice::interleaved;
  }
  plan_run(Job::sweep, sizes.front(), device, group_settings(experiment, sizes.front(), device));
}

Settings group_settings(const Experiment& experiment, std::size_t cases, DeviceKind device) {
  Settings settings = experiment.settings;
  if (!settings.budget_s) return settings;
  const double least_s =
      is_sustained(experiment, device) ? shortest_sustained_budget_s(cases) : 1e-3;
  settings.budget_s =
      std::max(least_s, *settings.budget_s * static_cast<double>(cases) / turns_in(experiment));
  return settings;
}

std::optional<double> expected_length_s(const Experiment& experiment, DeviceKind device) {
  if (experiment.settings.calls) return std::nullopt;
  double total_s = 0;
  std::size_t next = 1;
  for (const std::size_t size : group_sizes(experiment)) {
    const Settings settings = group_settings(experiment, size, device);
    std::vector<double> windows_s{experiment.cases[0].window_s.value_or(0)};
    while (windows_s.size() < size)
      windows_s.push_back(experiment.cases[next++].window_s.value_or(0));
    total_s += has_windows(experiment) ? from_idle_length_s(windows_s, device, settings)
                                       : settings.budget_s.value_or(longest_run_s(
                                             plan_run(Job::sweep, size, device, settings), size));
  }
  return total_s;
}

}  // namespace perclock::internal
