#pragma once

#include "core/recording.hpp"
#include "core/result.hpp"

namespace perclock::internal {

/// Estimates, verdicts and findings. A pure function, so a saved run can be analysed again.
Result analyse(Recording recording);

}  // namespace perclock::internal
