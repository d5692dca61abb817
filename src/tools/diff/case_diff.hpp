#pragma once

#include "tools/diff/run_times.hpp"

namespace perclock::internal {

/// One case in two separate runs. It leaves the name empty.
CaseDiff diff_case(const TimedCase& before, const TimedCase& after, const DiffRules& rules);

}  // namespace perclock::internal
