#pragma once

#include "core/diff.hpp"
#include "core/study_rows.hpp"

namespace perclock::internal {

/// One case in two separate runs, which measured it in the same regime. It leaves the name empty.
CaseDiff diff_case(const Row& before, const Row& after, const DiffRules& rules);

}  // namespace perclock::internal
