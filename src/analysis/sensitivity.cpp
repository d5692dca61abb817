#include "analysis/sensitivity.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "analysis/blocks.hpp"
#include "core/format.hpp"
#include "core/units.hpp"
#include "stats/interval.hpp"
#include "stats/stopping.hpp"

namespace perclock::internal {

Known<Estimate> clock_sensitivity(const Recording& recording, std::size_t case_index) {
  constexpr double least_clock_change = 0.10;
  if (!recording.heater) return Unknown{recording.heater.reason()};

  const auto probe = [&](Phase phase) {
    return series_of(blocks_of(recording, case_index, Regime::sustained, phase));
  };
  const Series rested = probe(Phase::rested);
  const Series heated = probe(Phase::heated);
  const std::size_t pairs = std::min(rested.clock_hz.size(), heated.clock_hz.size());
  if (pairs == 0) {
    return Unknown{recording.stop ? "the run ended before it was measured"
                                  : "its calls are long enough to set their own clock"};
  }

  std::vector<double> time_gained;
  std::vector<double> clock_lost;
  for (std::size_t i = 0; i < pairs; ++i) {
    time_gained.push_back(std::log(heated.time_s[i] / rested.time_s[i]));
    clock_lost.push_back(std::log(rested.clock_hz[i] / heated.clock_hz[i]));
  }
  const double clock_change = std::expm1(
      std::accumulate(clock_lost.begin(), clock_lost.end(), 0.0) / static_cast<double>(pairs));
  if (clock_change < least_clock_change) {
    return Unknown{formatted("a hot GEMM moved its clock by only {}, and {} is needed",
                             format_percent(clock_change), format_percent(least_clock_change))};
  }
  return ratio_interval(time_gained, clock_lost, miss_rate(/*stops_on_precision=*/false));
}

}  // namespace perclock::internal
