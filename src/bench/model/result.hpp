#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/model/enums.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// The most that one SM can do in a cycle, and the source of that figure.
struct Peak {
  double flop_per_clk_sm = 0;
  std::string source;
};

/// One case in one regime. Time, cycles and energy are per call.
struct Measurement {
  std::size_t case_index = 0;
  Regime regime = Regime::interleaved;
  Cache cache = Cache::cold;
  int blocks = 0;
  Known<Estimate> time_s;
  Known<Estimate> cycles;
  Known<Estimate> clock_hz;
  Known<Estimate> flops_per_s;
  Known<Estimate> bytes_per_s;
  Known<Estimate> efficiency;
  Known<Estimate> dram_share;       ///< of the memory's nominal bandwidth
  Known<Estimate> cycles_per_unit;  ///< summed over the SMs
  Known<Estimate> energy_j;
  Known<Estimate> power_w;
  Known<Estimate> clock_sensitivity;  ///< 1 is SM-bound, 0 is memory-bound
  Known<double> dram_floor_per_unit;  ///< the cycles per unit at which DRAM would be at its peak
  Known<double> nvml_clock_hz;
  Known<double> kernel_s;  ///< the kernels' own durations in one traced call
  Known<Peak> peak;
  Known<double> overlapped_s;  ///< the period of calls that are left to overlap, if they do
  Checked outputs_checked = Checked::none;
};

inline bool names_a_winner(Verdict verdict) {
  return verdict == Verdict::faster || verdict == Verdict::slower;
}

/// Whether interleaved cases ran at one clock, as that regime's question assumes.
enum class ClockSharing : std::uint8_t { shared, clocks_differ, calls_too_long };

/// A candidate against a baseline. speedup = cycle_speedup × clock_ratio.
struct Comparison {
  std::size_t baseline = 0;  ///< always 0 among a result's own comparisons
  std::size_t candidate = 0;
  Regime regime = Regime::interleaved;
  Verdict verdict = Verdict::unresolved;
  Known<Estimate> speedup;        ///< baseline time over candidate time
  Known<Estimate> cycle_speedup;  ///< baseline cycles over candidate cycles
  Known<Estimate> clock_ratio;    ///< candidate clock over baseline clock
  ClockSharing sharing = ClockSharing::shared;
  Known<double> loop_speedup;  ///< in a plain loop, limited by the slower of host and GPU
};

PERCLOCK_ENUM(FindingCode, wrong_output, no_work, outputs_differ, diagnostic, escaped_stream,
              shared_device, host_bound, calls_overlap, kernels_take_longer, above_peak,
              cache_resident, clock_explains_gap, regimes_disagree, clock_not_shared,
              operands_differ, kernels_differ, degenerate_operands, not_settled,
              telemetry_disagrees)

/// A warning with a stable code.
struct Finding {
  FindingCode code = FindingCode::wrong_output;
  std::string subject;  ///< a case's name, or the device's
  std::string message;
  std::string advice;
  std::map<std::string, double> evidence;
};

/// How an administrator can take the clock out of the comparison.
struct FixedClock {
  int clock_mhz = 0;  ///< the highest that every case held
  std::string lock_command;
  std::string reset_command;
};

struct Result {
  Recording recording;
  std::vector<Measurement> measurements;  ///< every case, for each regime in turn
  std::vector<Comparison> comparisons;
  std::vector<Finding> findings;
  Known<FixedClock> fixed_clock;
};

inline const Measurement* find_measurement(const Result& result, std::size_t case_index,
                                           Regime regime) {
  const auto found = std::ranges::find_if(result.measurements, [&](const Measurement& each) {
    return each.case_index == case_index && each.regime == regime;
  });
  return found == result.measurements.end() ? nullptr : &*found;
}

inline const Comparison* find_comparison(const Result& result, std::size_t candidate,
                                         Regime regime) {
  const auto found = std::ranges::find_if(result.comparisons, [&](const Comparison& each) {
    return each.candidate == candidate && each.regime == regime;
  });
  return found == result.comparisons.end() ? nullptr : &*found;
}

inline bool has_finding(const Result& result, FindingCode code) {
  return std::ranges::find(result.findings, code, &Finding::code) != result.findings.end();
}

/// The regime whose answer leads: the last, unless the run ended so early that the one before has
/// more to say. Empty if none has.
std::optional<Regime> deciding_regime(const Result& result);

}  // namespace perclock::internal
