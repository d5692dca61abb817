#pragma once

#include "analysis/run_times.hpp"

namespace perclock::internal {

/// Matches cases by name.
Diff diff_runs(const RunTimes& before, const RunTimes& after, const DiffRules& rules);

}  // namespace perclock::internal
