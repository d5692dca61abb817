#pragma once

#include <string>
#include <vector>

#include "bench/run/job.hpp"

namespace perclock::internal {

/// Moves a request that names no device to the host, with a note, if there is no usable GPU and
/// nothing that it asks for needs one.
void fall_back_to_host(Request& request);

/// Makes the request an audit: one workload over several operand kinds, the first the baseline.
/// Without `kinds` it takes those that tell the most about the request's device.
void plan_audit(Request& request, const std::string& workload, std::vector<std::string> kinds);

}  // namespace perclock::internal
