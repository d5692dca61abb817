#pragma once

// What `diff` needs of a run, whether perclock or nvbench made it.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bench/model/study.hpp"
#include "tools/diff/diff.hpp"
#include "tools/diff/nvbench.hpp"

namespace perclock::internal {

/// One case timed in one way, with all that could have moved its time.
struct TimedCase {
  std::variant<Regime, NvbenchTime> way;
  DeviceInfo device;
  Description work;
  Cache cache = Cache::cold;
  Estimate time_s;  ///< it has an interval
  Known<Estimate> cycles;
  Known<Estimate> clock_sensitivity;
  std::optional<double> nvbench_clock_hz;
  std::optional<double> locked_clock_hz;
  bool includes_host = false;
  bool is_traced = false;
  bool slowed_by_heat = false;
  bool shared_device = false;
  std::vector<Finding> doubts;  ///< the findings that question its figure
};

inline bool is_nvbenchs(const TimedCase& x) { return std::holds_alternative<NvbenchTime>(x.way); }

/// A case that a run planned, with what became of it.
struct CaseTimes {
  std::string name;
  std::vector<TimedCase> timed;  ///< the way that counts most is first
  std::optional<std::string> failure;
  std::optional<std::string> skipped;  ///< on purpose, for this reason
  bool was_reached = false;            ///< it ran, if too briefly for `timed`
  bool is_invalid = false;
  bool is_diagnostic = false;
};

struct RunTimes {
  DiffSide side;
  std::vector<CaseTimes> cases;  ///< no two have one name
};

/// A case is named by its experiment's name and its own. Throws InputError if two are named alike.
RunTimes times_of(const Study& study, const std::string& source);
RunTimes times_of(const NvbenchRun& run, const std::string& source);

}  // namespace perclock::internal
