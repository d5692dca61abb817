#pragma once

#include "core/known.hpp"
#include "core/recording.hpp"
#include "core/result.hpp"

namespace perclock::internal {

/// The highest clock that every case held in all its sustained windows, and the commands with
/// which an administrator can lock it. perclock itself never changes a GPU setting.
Known<FixedClock> advise_fixed_clock(const Recording& recording);

}  // namespace perclock::internal
