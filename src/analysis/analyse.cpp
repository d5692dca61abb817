#include "analysis/analyse.hpp"

#include <utility>

#include "analysis/comparison.hpp"
#include "analysis/findings.hpp"
#include "analysis/fixed_clock.hpp"
#include "analysis/measurement.hpp"

namespace perclock::internal {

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

  // What spoils a run comes before what explains it.
  for (const auto find :
       {find_wrong_output, find_no_work, find_diagnostic, find_escaped_stream, find_other_work,
        find_shared_device, find_host_bound, find_calls_overlap, find_kernels_take_longer,
        find_above_peak, find_cache_resident, find_clock_explains_gap, find_regimes_disagree,
        find_clock_not_shared, find_operands_differ, find_kernels_differ, find_degenerate_operands,
        find_not_settled, find_telemetry_disagrees}) {
    for (Finding& finding : find(result)) result.findings.push_back(std::move(finding));
  }
  return result;
}

}  // namespace perclock::internal
