#pragma once

#include <cstddef>

#include "core/estimate.hpp"
#include "core/known.hpp"
#include "core/recording.hpp"

namespace perclock::internal {

/// −Δln time / Δln clock between a case's rested and heated windows: 1 if the SMs bound it, 0 if
/// memory does. Cycles are the invariant of SM-bound work only.
Known<Estimate> clock_sensitivity(const Recording& recording, std::size_t case_index);

}  // namespace perclock::internal
