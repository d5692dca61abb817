#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/model/result.hpp"

namespace perclock::internal {

/// The answer, in a few sentences. Case names are as the user gave them: escape before showing.
std::vector<std::string> summarise(const Result& result);

/// FLOPS if the workload counts them, else bytes a second, else nothing.
std::string format_throughput(const Measurement& measurement);

/// The same without saying whether the run was complete.
std::vector<std::string> describe_run(const Result& result);

/// The interval of a speedup, in the terms of speed_gap().
std::string gap_interval(const Estimate& speedup);

/// What must be said beside a winner, if two cases on the host did not share their buffers.
std::optional<std::string> placement_caveat(const Result& result, const Case& a, const Case& b);

/// The headline for the finding outputs_differ, if there is one.
std::optional<std::string> differing_outputs(const std::vector<Finding>& findings);

}  // namespace perclock::internal
