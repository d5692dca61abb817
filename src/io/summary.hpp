#pragma once

#include <string>
#include <vector>

#include "core/result.hpp"

namespace perclock::internal {

/// The answer, in a few sentences. Case names are as the user gave them: escape before showing.
std::vector<std::string> summarise(const Result& result);

/// FLOPS if the workload counts them, else bytes a second, else nothing.
std::string format_throughput(const Measurement& measurement);

}  // namespace perclock::internal
