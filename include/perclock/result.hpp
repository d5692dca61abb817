#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "perclock/types.hpp"

namespace perclock {

namespace internal {
struct Study;
}

/// One case in one regime, per call and in SI units. What could not be measured is empty, and
/// `Result::to_json` gives the reason.
struct Measurement {
  std::string name;
  Regime regime = Regime::interleaved;
  Cache cache = Cache::cold;
  Launch launch = Launch::direct;
  int blocks = 0;
  std::optional<Estimate> time_s;
  std::optional<Estimate> cycles;
  std::optional<Estimate> clock_hz;
  std::optional<Estimate> flops_per_s;
  std::optional<Estimate> bytes_per_s;
  std::optional<Estimate> efficiency;       ///< a fraction of the card's peak per cycle
  std::optional<Estimate> cycles_per_unit;  ///< cycles × SMs / units
  std::optional<Estimate> energy_j;
  std::optional<Estimate> power_w;
  std::optional<Estimate> clock_sensitivity;  ///< 1 is SM-bound, 0 is memory-bound
  std::optional<double> host_s;               ///< what the host spends in one call
  std::optional<double> kernel_s;             ///< the kernels' own durations, on a rested GPU
  std::optional<std::vector<Kernel>> kernels;
  std::string experiment;                      ///< in a tuning: "screen", "decide" or "confirm"
  std::map<std::string, std::string> factors;  ///< in a sweep, the values that this case has
  Checked outputs_checked = Checked::none;
  std::optional<double> overlapped_s;  ///< the period of calls that are left to overlap, if they do
  std::optional<Estimate> dram_share;  ///< a fraction of the memory's nominal bandwidth
};

/// A candidate against the first case. speedup = cycle_speedup × clock_ratio.
struct Comparison {
  std::string baseline;
  std::string candidate;
  Regime regime = Regime::interleaved;
  Verdict verdict = Verdict::unresolved;
  std::optional<Estimate> speedup;        ///< baseline time over candidate time
  std::optional<Estimate> cycle_speedup;  ///< baseline cycles over candidate cycles
  std::optional<Estimate> clock_ratio;    ///< candidate clock over baseline clock
  std::optional<double>
      loop_speedup;  ///< rough: in a plain loop, limited by the slower of host and GPU
};

/// A warning, such as "escaped_stream". Codes are stable; the wording is not.
struct Finding {
  std::string code;
  std::string subject;  ///< a case's name, or the device's
  std::string message;
  std::string advice;
  std::map<std::string, double> evidence;
};

/// A case of a sweep or a tuning that could not be measured. The others went on.
struct Failure {
  std::string name;
  std::string message;
};

/// All that a run found. Copies share their data.
class PERCLOCK_API Result {
 public:
  explicit Result(std::shared_ptr<const internal::Study> study);

  /// False if the run was asked to stop.
  bool complete() const;

  std::vector<Measurement> measurements() const;
  std::vector<Comparison> comparisons() const;
  std::vector<Finding> findings() const;

  std::vector<Failure> failures() const;

  /// The name of a tuning's pick.
  std::optional<std::string> best() const;

  /// Choices that perclock made for you.
  std::vector<std::string> notes() const;

  // The name may be left out where there is only one to choose. The regime is by default
  // sustained, where that ran. Asking for what the run lacks throws InputError.
  Measurement measurement(std::string_view name = {}, std::optional<Regime> regime = {}) const;
  Comparison comparison(std::string_view candidate = {}, std::optional<Regime> regime = {}) const;
  Verdict verdict() const;

  /// The report that the command line prints.
  std::string text() const;

  /// The same with every regime, every finding and the method, as --details prints it.
  std::string details() const;

  /// A perclock/1 result file.
  std::string to_json() const;

  /// Writes a file atomically: a report if its name ends in .html, .md or .csv, and else the result
  /// file. Throws InputError or std::system_error.
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<const internal::Study> study_;
};

inline std::ostream& operator<<(std::ostream& out, const Result& result) {
  return out << result.text();
}

}  // namespace perclock
