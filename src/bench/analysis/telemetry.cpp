#include "bench/analysis/telemetry.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>

#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

// In recordings of an H100 and an H200, the counter is within 1.4% of the readings in every case.
constexpr double counter_tolerance = 0.05;

// A power reading is renewed this often, and on some cards is a mean over the second before.
constexpr double reading_interval_s = 0.1;
constexpr double reading_memory_s = 1 + reading_interval_s;

std::span<const TelemetrySample> samples_between(const Telemetry& telemetry, double from_s,
                                                 double to_s) {
  if (to_s < from_s) return {};
  return {std::ranges::lower_bound(telemetry.samples, from_s, {}, &TelemetrySample::time_s),
          std::ranges::upper_bound(telemetry.samples, to_s, {}, &TelemetrySample::time_s)};
}

double plain_mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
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

// The counter updates at a fixed period, which a whole run shows more exactly than two samples do.
double beat_s(const Telemetry& telemetry) {
  const std::vector<CounterStep> steps = counter_steps(telemetry.samples);
  std::vector<double> gaps_s;
  for (std::size_t i = 1; i < steps.size(); ++i) {
    gaps_s.push_back(steps[i].time_s - steps[i - 1].time_s);
  }
  if (gaps_s.empty()) return telemetry.interval_s;
  const double median_s = median(gaps_s);
  std::erase_if(gaps_s, [&](double gap_s) { return std::abs(gap_s / median_s - 1) > 0.5; });
  return plain_mean(gaps_s);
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

std::optional<Unknown> why_no_energy(const std::vector<BlockMean>& blocks) {
  if (blocks.front().windows.front().flushed) {
    return Unknown{"the cache flushes between its windows would be counted; use --cache warm"};
  }
  if (duty_of(blocks) < least_sustained_duty) {
    return Unknown{"the GPU's waits between its windows would be counted"};
  }
  return std::nullopt;
}

// One source's figures for a case, with an entry for each block that has enough data.
struct PowerSeries {
  std::vector<double> power_w;
  std::vector<double> per_call_j;

  void add(double watts, const BlockMean& block, double from_s, double to_s) {
    power_w.push_back(watts);
    per_call_j.push_back(watts / (calls_between(block, from_s, to_s) / (to_s - from_s)));
  }
};

struct Counted : PowerSeries {
  const char* failure = nullptr;  // what the counter did in a block that was left out for it
};

const char* counter_failure(std::span<const TelemetrySample> samples) {
  std::vector<CounterStep> reads;
  for (const TelemetrySample& each : samples) {
    if (each.energy_j) reads.push_back({each.time_s, *each.energy_j});
  }
  if (!std::ranges::is_sorted(reads, {}, &CounterStep::energy_j)) return "ran backwards";
  const bool is_stuck = !reads.empty() && reads.back().energy_j == reads.front().energy_j &&
                        reads.back().time_s - reads.front().time_s >= power_period_s / 2;
  return is_stuck ? "stood still" : nullptr;
}

Counted from_counter(const Telemetry& telemetry, double beat,
                     const std::vector<BlockMean>& blocks) {
  Counted counted;
  for (const BlockMean& block : blocks) {
    const auto samples = samples_between(telemetry, start_s(block), end_s(block));
    if (const char* const failure = counter_failure(samples)) {
      counted.failure = failure;
      continue;
    }
    const auto steps = counter_steps(samples);
    if (steps.empty()) continue;
    const double joules = steps.back().energy_j - steps.front().energy_j;
    const double seen_s = steps.back().time_s - steps.front().time_s;
    if (seen_s < power_period_s / 2) continue;
    const double on_beat_s = std::round(seen_s / beat) * beat;
    const double seconds =
        std::abs(on_beat_s - seen_s) <= telemetry.interval_s ? on_beat_s : seen_s;
    counted.add(joules / seconds, block, steps.front().time_s, steps.back().time_s);
  }
  return counted;
}

// When the block's case last took over the GPU.
double turn_start_s(const Recording& recording, const BlockMean& block) {
  const auto start_of = [](const Window& each) { return each.timing.start_s; };
  auto first = std::ranges::lower_bound(recording.windows, start_s(block), {}, start_of);
  double from_s = start_s(block);
  while (first != recording.windows.begin()) {
    --first;
    if (first->case_index != block.windows.front().case_index ||
        first->regime != Regime::sustained ||
        (first->phase != Phase::warmup && first->phase != Phase::measured)) {
      break;
    }
    from_s = first->timing.start_s;
  }
  return from_s;
}

struct Readings : PowerSeries {
  double standard_error_w = 0;  // of their mean
};

Readings from_readings(const Recording& recording, const std::vector<BlockMean>& blocks) {
  Readings readings;
  std::vector<double> variances;
  double seconds = 0;
  for (const BlockMean& block : blocks) {
    // An earlier reading could hold some of the power of what ran before.
    const double from_s =
        std::max(start_s(block), turn_start_s(recording, block) + reading_memory_s);
    std::vector<double> times_s;
    std::vector<double> watts;
    for (const TelemetrySample& each :
         samples_between(*recording.telemetry, from_s, end_s(block))) {
      if (each.power_w.value_or(0) <= 0) continue;
      times_s.push_back(each.time_s);
      watts.push_back(each.power_w.value_or(0));
    }
    if (watts.empty() || times_s.back() - times_s.front() < power_period_s / 2) continue;
    const double mean_w = plain_mean(watts);
    readings.add(mean_w, block, times_s.front(), times_s.back());
    for (const double each : watts) variances.push_back((each - mean_w) * (each - mean_w));
    seconds += times_s.back() - times_s.front();
  }
  if (seconds > 0) {
    readings.standard_error_w = std::sqrt(plain_mean(variances) / (seconds / reading_interval_s));
  }
  return readings;
}

// A turn of half a second is too short for the readings to stand in for the counter.
Known<Energy> energy_of_power_turn(const Recording& recording, std::size_t case_index) {
  constexpr double warming = 0.025;  // what a chip draws more a few seconds later
  const std::vector<BlockMean> turn =
      blocks_of(recording, case_index, Regime::sustained, Phase::power);
  if (turn.empty()) return Unknown{"its power was not read"};
  if (const auto why = why_no_energy(turn)) return *why;
  const Telemetry& telemetry = *recording.telemetry;
  const auto samples = samples_between(telemetry, start_s(turn[0]) + sensor_lag_s, end_s(turn[0]));
  const std::vector<double> watts = counted_powers_w(samples);
  if (watts.size() < 2 || std::ranges::min(watts) <= 0)
    return missing(telemetry, "energy_j", "the energy counter stepped too seldom");
  const Estimate counted_w = geometric_mean_interval(watts, miss_rate(recording));
  if (std::abs(samples.back().power_w.value_or(counted_w.value) / counted_w.value - 1) >
      counter_tolerance) {
    return Unknown{
        "NVML's energy counter and power reading disagree in so short a run; give a budget"};
  }
  const double reach = std::hypot(relative_half_width(counted_w), warming);
  const double calls = calls_between(turn[0], start_s(turn[0]), end_s(turn[0]));
  const double joules = counted_w.value * (end_s(turn[0]) - start_s(turn[0])) / calls;
  return Energy{widened({joules}, reach), widened(counted_w, reach)};
}

}  // namespace

// A step is seen up to a sample late, so where the steps keep the usual beat, that is their length.
std::vector<double> counted_powers_w(std::span<const TelemetrySample> samples) {
  const std::vector<CounterStep> steps = counter_steps(samples);
  std::vector<double> watts;
  for (std::size_t i = 1; i < steps.size(); ++i) {
    const double seen_s = steps[i].time_s - steps[i - 1].time_s;
    const double on_beat_s = std::round(seen_s / reading_interval_s) * reading_interval_s;
    const bool keeps_beat = on_beat_s > 0 && std::abs(seen_s - on_beat_s) < reading_interval_s / 3;
    watts.push_back((steps[i].energy_j - steps[i - 1].energy_j) /
                    (keeps_beat ? on_beat_s : seen_s));
  }
  return watts;
}

std::optional<CounterFault> counter_fault(const Recording& recording) {
  if (!recording.telemetry) return std::nullopt;
  const double beat = beat_s(*recording.telemetry);
  for (std::size_t i = 0; i < recording.cases.size(); ++i) {
    const std::vector<BlockMean> blocks = blocks_of(recording, i, Regime::sustained);
    if (blocks.empty() || why_no_energy(blocks)) continue;
    const Readings readings = from_readings(recording, blocks);
    if (readings.power_w.empty()) continue;
    const double readings_w = plain_mean(readings.power_w);
    const Counted counted = from_counter(*recording.telemetry, beat, blocks);
    if (counted.failure != nullptr) return CounterFault{i, readings_w, Unknown{counted.failure}};
    if (counted.power_w.empty()) continue;
    const double counter_w = plain_mean(counted.power_w);
    // Readings only sample the power, so one that swings within a call leaves them less sure.
    if (std::abs(counter_w - readings_w) >
        std::max(counter_tolerance * readings_w, 3 * readings.standard_error_w)) {
      return CounterFault{i, readings_w, counter_w};
    }
  }
  return std::nullopt;
}

Known<Energy> energy_of(const Recording& recording, const std::vector<BlockMean>& blocks) {
  if (!recording.telemetry) return Unknown{recording.telemetry.reason()};
  if (recording.unthrottled)
    return energy_of_power_turn(recording, blocks.front().windows.front().case_index);
  if (const auto why = why_no_energy(blocks)) return *why;
  const Telemetry& telemetry = *recording.telemetry;
  const auto estimate = [&](const PowerSeries& series) {
    return Energy{level_interval(series.per_call_j, miss_rate(recording)),
                  level_interval(series.power_w, miss_rate(recording))};
  };

  // A fault in one case discards the counter for all, so that their energies can be compared.
  const Counted counted = from_counter(telemetry, beat_s(telemetry), blocks);
  const bool is_at_fault = counter_fault(recording).has_value();
  if (!is_at_fault && !counted.power_w.empty()) return estimate(counted);
  const Readings readings = from_readings(recording, blocks);
  if (!readings.power_w.empty()) return estimate(readings);
  if (is_at_fault) return Unknown{"the energy counter is at fault, and power was read too seldom"};
  if (counted.failure != nullptr) {
    return Unknown{std::string("the energy counter ") + counted.failure};
  }
  return missing(telemetry, "energy_j", "the energy counter stepped too seldom");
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
