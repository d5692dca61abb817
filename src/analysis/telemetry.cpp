#include "analysis/telemetry.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>

#include "core/method.hpp"
#include "stats/interval.hpp"
#include "stats/median.hpp"

namespace perclock::internal {
namespace {

std::span<const TelemetrySample> samples_between(const Telemetry& telemetry, double from_s,
                                                 double to_s) {
  return {std::ranges::lower_bound(telemetry.samples, from_s, {}, &TelemetrySample::time_s),
          std::ranges::upper_bound(telemetry.samples, to_s, {}, &TelemetrySample::time_s)};
}

Unknown missing(const Telemetry& telemetry, const std::string& field, const char* otherwise) {
  const auto found = telemetry.unknown.find(field);
  return {found == telemetry.unknown.end() ? otherwise : found->second};
}

// A reading of the counter is stale by up to 100 ms, except just as it steps.
struct CounterStep {
  double time_s;
  double energy_j;
};

std::vector<CounterStep> counter_steps(std::span<const TelemetrySample> samples) {
  std::vector<CounterStep> steps;
  for (std::size_t i = 1; i < samples.size(); ++i) {
    const TelemetrySample& before = samples[i - 1];
    const TelemetrySample& after = samples[i];
    if (before.energy_j && after.energy_j && *after.energy_j != *before.energy_j) {
      steps.push_back({(before.time_s + after.time_s) / 2, *after.energy_j});
    }
  }
  return steps;
}

// The counter steps on a steady beat, which a whole run shows far more exactly than two samples do.
double beat_s(const Telemetry& telemetry) {
  const std::vector<CounterStep> steps = counter_steps(telemetry.samples);
  std::vector<double> gaps_s;
  for (std::size_t i = 1; i < steps.size(); ++i) {
    gaps_s.push_back(steps[i].time_s - steps[i - 1].time_s);
  }
  if (gaps_s.empty()) return telemetry.interval_s;
  const double median_s = median(gaps_s);
  std::erase_if(gaps_s, [&](double gap_s) { return std::abs(gap_s / median_s - 1) > 0.5; });
  return std::accumulate(gaps_s.begin(), gaps_s.end(), 0.0) / static_cast<double>(gaps_s.size());
}

// A window that is partly inside counts in part.
double calls_between(const BlockMean& block, double from_s, double to_s) {
  double calls = 0;
  for (const Window& window : block.windows) {
    const Timing& timing = window.timing;
    const double overlap_s = std::min(to_s, end_s(timing)) - std::max(from_s, timing.start_s);
    if (overlap_s > 0) calls += window.calls * overlap_s / timing.elapsed_s;
  }
  return calls;
}

}  // namespace

Known<Energy> energy_of(const Recording& recording, const std::vector<BlockMean>& blocks) {
  if (!recording.telemetry) return Unknown{recording.telemetry.reason()};
  if (blocks.front().windows.front().flushed) {
    return Unknown{"the cache flushes between its windows would be counted; use --cache warm"};
  }
  if (duty_of(blocks) < least_sustained_duty) {
    return Unknown{"the GPU's waits between its windows would be counted"};
  }
  const Telemetry& telemetry = *recording.telemetry;
  const double beat = beat_s(telemetry);

  std::vector<double> per_call_j;
  std::vector<double> power_w;
  for (const BlockMean& block : blocks) {
    const auto steps = counter_steps(samples_between(telemetry, start_s(block), end_s(block)));
    if (steps.empty()) continue;
    const double joules = steps.back().energy_j - steps.front().energy_j;
    const double seen_s = steps.back().time_s - steps.front().time_s;
    if (seen_s < power_period_s / 2 || joules <= 0) continue;
    const double on_beat_s = std::round(seen_s / beat) * beat;
    const double seconds =
        std::abs(on_beat_s - seen_s) <= telemetry.interval_s ? on_beat_s : seen_s;
    const double calls_per_s =
        calls_between(block, steps.front().time_s, steps.back().time_s) / seen_s;
    power_w.push_back(joules / seconds);
    per_call_j.push_back(power_w.back() / calls_per_s);
  }
  if (per_call_j.empty()) {
    return missing(telemetry, "energy_j", "the energy counter stepped too seldom");
  }
  return Energy{level_interval(per_call_j, miss_rate(recording)),
                level_interval(power_w, miss_rate(recording))};
}

Known<double> nvml_clock_hz(const Recording& recording, const std::vector<BlockMean>& blocks) {
  if (!recording.telemetry) return Unknown{recording.telemetry.reason()};
  double sum_hz = 0;
  int count = 0;
  for (const BlockMean& block : blocks) {
    for (const TelemetrySample& sample :
         samples_between(*recording.telemetry, start_s(block), end_s(block))) {
      if (!sample.sm_clock_hz) continue;
      sum_hz += *sample.sm_clock_hz;
      ++count;
    }
  }
  if (count == 0) return missing(*recording.telemetry, "sm_clock_hz", "no sample fell in a block");
  return sum_hz / count;
}

bool is_slowed_by_heat(const Recording& recording) {
  if (!recording.telemetry) return false;
  constexpr std::uint64_t reasons = 0x8 | 0x20 | 0x40 | 0x80;  // slowdown, two of heat, power brake
  const std::vector<TelemetrySample>& samples = recording.telemetry->samples;
  return 10 * std::ranges::count_if(samples,
                                    [](const TelemetrySample& each) {
                                      return (each.event_reasons.value_or(0) & reasons) != 0;
                                    }) >
         std::ssize(samples);
}

}  // namespace perclock::internal
