#include "bench/analysis/race.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/analysis/blocks.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

using Times = std::vector<double>;

std::vector<Times> block_times_s(const Recording& recording, Regime regime) {
  std::vector<Times> times;
  for (std::size_t i = 0; i < recording.cases.size(); ++i)
    times.push_back(series_of(blocks_of(recording, i, regime)).time_s);
  return times;
}

double typical_s(const Times& times_s) { return geometric_mean(times_s, Times(times_s.size(), 1)); }

const Times& leader_among(const std::vector<Times>& all) {
  return *std::ranges::min_element(
      all, {}, [](const Times& each) { return std::pair(-std::ssize(each), typical_s(each)); });
}

}  // namespace

std::vector<Estimate> gaps_to_leader(const Recording& recording) {
  const std::vector<Times> all = block_times_s(recording, Regime::interleaved);
  const Times& leader = leader_among(all);
  std::vector<Estimate> gaps;
  for (Times ratios : all) {
    for (std::size_t block = 0; block < ratios.size(); ++block) ratios[block] /= leader[block];
    gaps.push_back(geometric_mean_interval(ratios, miss_rate(/*stops_on_precision=*/true)));
  }
  return gaps;
}

std::vector<double> race_times_s(const Recording& recording) {
  const std::vector<Times> heats = block_times_s(recording, Regime::interleaved);
  const Times& leader = leader_among(heats);
  const double leader_s = typical_s(leader);
  Times times_s;
  for (const Estimate& gap : gaps_to_leader(recording)) {
    // One that dropped out lost to an earlier leader, though it may lead this one in those blocks.
    const bool dropped_out = heats[times_s.size()].size() < leader.size();
    times_s.push_back(leader_s * std::max(gap.value, dropped_out ? within_reach : 1));
  }

  std::map<std::size_t, double> finals_s;
  double winner_s = INFINITY;
  for (std::size_t i = 0; const Times& each : block_times_s(recording, Regime::sustained)) {
    if (!each.empty()) winner_s = std::min(winner_s, finals_s[i] = typical_s(each));
    ++i;
  }
  for (const auto& [index, time_s] : finals_s) times_s[index] = leader_s * time_s / winner_s;
  return times_s;
}

}  // namespace perclock::internal
