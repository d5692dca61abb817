#pragma once

#include <cstddef>

#include "base/known.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {

Measurement measure_case(const Recording& recording, std::size_t case_index, Regime regime);

/// −Δln time / Δln clock between a case's rested and heated windows: 1 if the SMs bound it, 0 if
/// memory does. Cycles are the invariant of SM-bound work only.
Known<Estimate> clock_sensitivity(const Recording& recording, std::size_t case_index,
                                  double least_clock_change = 0.10);

}  // namespace perclock::internal
