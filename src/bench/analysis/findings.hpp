#pragma once

// One function for each finding code. They read a result whose estimates are complete.

#include <vector>

#include "bench/model/result.hpp"

namespace perclock::internal {

using Findings = std::vector<Finding>;

// comparison_findings.cpp
Findings find_clock_explains_gap(const Result& result);
Findings find_regimes_disagree(const Result& result);
Findings find_clock_not_shared(const Result& result);

// code_findings.cpp
Findings find_no_work(const Result& result);
Findings find_escaped_stream(const Result& result);
Findings find_host_bound(const Result& result);
Findings find_calls_overlap(const Result& result);
Findings find_kernels_take_longer(const Result& result);
Findings find_kernels_differ(const Result& result);

// ceiling_findings.cpp
Findings find_above_peak(const Result& result);
Findings find_cache_resident(const Result& result);

// data_findings.cpp
Findings find_wrong_output(const Result& result);
Findings find_outputs_differ(const Result& result);
Findings find_diagnostic(const Result& result);
Findings find_operands_differ(const Result& result);
Findings find_degenerate_operands(const Result& result);

// device_findings.cpp
Findings find_other_work(const Result& result);  ///< a shared_device too
Findings find_shared_device(const Result& result);
Findings find_not_settled(const Result& result);
Findings find_telemetry_disagrees(const Result& result);

}  // namespace perclock::internal
