#include "bench/analysis/analyse.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/analysis/measurement.hpp"

namespace perclock::internal {
namespace {

int lockable_at_or_below(double clock_hz, const DeviceInfo& device) {
  // A GPU that is set to 1980 MHz can count 1979.
  const double limit_mhz = clock_hz / 1e6 * 1.002;
  constexpr int usual_step_mhz = 15;
  if (!device.lockable_clocks_mhz) {
    return static_cast<int>(limit_mhz / usual_step_mhz) * usual_step_mhz;
  }
  int best = 0;
  for (const int mhz : *device.lockable_clocks_mhz) {
    if (mhz <= limit_mhz) best = std::max(best, mhz);
  }
  return best;
}

}  // namespace

Result analyse(Recording recording) {
  Result result;
  for (const RegimeRun& run : recording.regimes) {
    for (std::size_t i = 0; i < recording.cases.size(); ++i) {
      result.measurements.push_back(measure_case(recording, i, run.regime));
      if (i > 0) result.comparisons.push_back(compare_case(recording, i, run.regime));
    }
  }
  result.fixed_clock = advise_fixed_clock(recording);
  result.recording = std::move(recording);

  // Findings that invalidate a run come before those that explain it.
  for (const auto find : {find_wrong_output,       find_no_work,
                          find_outputs_differ,     find_diagnostic,
                          find_escaped_stream,     find_other_work,
                          find_shared_device,      find_host_bound,
                          find_calls_overlap,      find_kernels_take_longer,
                          find_above_peak,         find_cache_resident,
                          find_clock_explains_gap, find_regimes_disagree,
                          find_clock_not_shared,   find_operands_differ,
                          find_kernels_differ,     find_degenerate_operands,
                          find_not_settled,        find_telemetry_disagrees}) {
    for (Finding& finding : find(result)) result.findings.push_back(std::move(finding));
  }
  return result;
}

Known<FixedClock> advise_fixed_clock(const Recording& recording) {
  constexpr double never_ran = std::numeric_limits<double>::infinity();
  std::vector<double> held_hz(recording.cases.size(), never_ran);
  for (const Window& window : recording.windows) {
    if (window.regime != Regime::sustained || window.phase != Phase::measured) continue;
    const double clock_hz = window.timing.cycles.value_or(0) / window.timing.elapsed_s;
    held_hz[window.case_index] = std::min(held_hz[window.case_index], clock_hz);
  }
  if (held_hz.empty() || std::ranges::max(held_hz) == never_ran) {
    return Unknown{"it needs a sustained block of every case"};
  }

  const DeviceInfo& device = recording.environment.device;
  const int mhz = lockable_at_or_below(std::ranges::min(held_hz), device);
  if (mhz == 0) return Unknown{"the clock fell below the lowest that can be locked"};
  // Clocks belong to the board, which a MIG instance's UUID does not name.
  const std::string board = device.uuid->starts_with("GPU-") ? *device.uuid : *device.pci_bus_id;
  return FixedClock{mhz, formatted("sudo nvidia-smi -i {0} -lgc {1},{1}", board, mhz),
                    formatted("sudo nvidia-smi -i {} -rgc", board)};
}

}  // namespace perclock::internal
