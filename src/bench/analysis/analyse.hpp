#pragma once

#include "base/known.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {

/// Estimates, verdicts and findings. A pure function, so a saved run can be analysed again.
Result analyse(Recording recording);

/// The highest clock that every case held in all its sustained windows, and the commands with
/// which an administrator can lock it. perclock itself never changes a GPU setting.
Known<FixedClock> advise_fixed_clock(const Recording& recording);

}  // namespace perclock::internal
