#include "bench/analysis/measurement.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/analysis/peaks.hpp"
#include "bench/analysis/telemetry.hpp"
#include "bench/model/recording.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

Known<Estimate> per(double amount, const Known<Estimate>& cost) {
  return cost.transform([amount](const Estimate& each) { return amount / each; });
}

Estimate scaled(const Estimate& x, double scale) {
  return {x.value * scale, x.low * scale, x.high * scale};
}

Known<Estimate> dram_share(const Measurement& m, const DeviceInfo& device) {
  if (!m.bytes_per_s) return Unknown{m.bytes_per_s.reason()};
  if (m.cache != Cache::cold) return Unknown{"the cache was warm"};
  return device.dram_bytes_per_s.transform(
      [&](double peak) { return scaled(*m.bytes_per_s, 1 / peak); });
}

Known<double> dram_floor_per_unit(const Measurement& m) {
  if (!m.cycles_per_unit) return Unknown{m.cycles_per_unit.reason()};
  return m.dram_share.transform(
      [&](const Estimate& share) { return m.cycles_per_unit->value * share.value; });
}

void add_rates(Measurement& m, const Description& work, const Recording& recording) {
  const DeviceInfo& device = recording.environment.device;
  m.bytes_per_s = work.bytes > 0U
                      ? per(static_cast<double>(work.bytes.value_or(0)), m.time_s)
                      : Unknown{work.bytes ? "the workload moves no data" : "no bytes were given"};
  m.dram_share = dram_share(m, device);
  m.cycles_per_unit = Unknown{"no units were given"};
  if (work.units) {
    const double scale = device.sm_count.optional().value_or(1) / *work.units;
    m.cycles_per_unit = m.cycles.transform([&](const Estimate& x) { return scaled(x, scale); });
  }
  m.dram_floor_per_unit = dram_floor_per_unit(m);
  if (!work.flops) {
    const Unknown no_flops{work.user_code ? "no FLOPs were given" : "the workload counts no FLOPs"};
    m.flops_per_s = m.efficiency = no_flops;
    m.peak = no_flops;
    return;
  }
  m.flops_per_s = per(*work.flops, m.time_s);
  m.peak = work.arithmetic ? peak_for(recording, *work.arithmetic)
                           : Unknown{"no dtype was given with the FLOPs"};
  m.efficiency = m.peak ? per(*work.flops / (*device.sm_count * m.peak->flop_per_clk_sm), m.cycles)
                        : Unknown{m.peak.reason()};
}

}  // namespace

Measurement measure_case(const Recording& recording, std::size_t case_index, Regime regime) {
  const std::vector<BlockMean> blocks = blocks_of(recording, case_index, regime);
  const Series series = series_of(blocks);
  const Unknown unfinished{"the run ended before this case finished a block"};
  const auto estimate = [&](const std::vector<double>& samples) -> Known<Estimate> {
    if (blocks.empty()) return unfinished;
    if (samples.empty()) return no_cycles(recording);
    const double alpha = miss_rate(recording);
    const Estimate level = level_interval(samples, alpha);
    const std::size_t graphs = graphs_of(recording, case_index, regime);
    if (graphs == 1) return level;
    const double own = relative_half_width(
        interval_between_sources(samples, std::vector(samples.size(), 1.0), graphs, alpha));
    // The empty graphs that gave the stamps' cost differ as much again.
    return widened(level, std::hypot(relative_half_width(level), own, own));
  };

  const Case& its_case = recording.cases[case_index];
  Measurement m;
  m.case_index = case_index;
  m.regime = regime;
  m.cache = cache_state(recording, its_case.description, regime);
  m.kernel_s = its_case.trace.transform(kernel_time_s);
  if (its_case.trace && its_case.trace->kernels.empty()) m.kernel_s = Unknown{"it ran no kernel"};
  if (its_case.trace && its_case.trace->flushed != (m.cache == Cache::cold)) {
    m.kernel_s = Unknown{"its kernels were traced in the other regime's cache state"};
  }
  m.overlapped_s = Unknown{"its calls were not seen to overlap"};
  if (const auto period_s = overlapped_period_s(recording, case_index)) m.overlapped_s = *period_s;
  m.outputs_checked = outputs_checked(its_case);
  m.blocks = static_cast<int>(blocks.size());
  m.time_s = estimate(series.time_s);
  m.cycles = estimate(series.cycles);
  m.clock_hz = estimate(series.clock_hz);
  add_rates(m, its_case.description, recording);
  m.clock_sensitivity = clock_sensitivity(recording, case_index);
  m.nvml_clock_hz = blocks.empty() ? unfinished : nvml_clock_hz(recording, blocks);

  Known<Energy> energy = Unknown{"energy needs the sustained regime, on a GPU"};
  if (regime == Regime::sustained) {
    energy = blocks.empty() ? unfinished : energy_of(recording, blocks);
  }
  m.energy_j = energy.transform([](const Energy& each) { return each.per_call_j; });
  m.power_w = energy.transform([](const Energy& each) { return each.power_w; });
  return m;
}

Known<Estimate> clock_sensitivity(const Recording& recording, std::size_t case_index,
                                  double least_clock_change) {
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
