#pragma once

// The outcome of a race, whose cases stopped after different numbers of blocks.

#include <vector>

#include "bench/model/recording.hpp"

namespace perclock::internal {

/// Power can cost or gain a hot kernel about this much, so one further behind drops out.
inline constexpr double within_reach = 1.05;

/// Each case's interleaved time over that of the fastest one still in the race, in the blocks that
/// both ran. Every case must have finished a block.
std::vector<Estimate> gaps_to_leader(const Recording& recording);

/// A time for each case, on the scale of the leader's interleaved one. The least is the pick.
std::vector<double> race_times_s(const Recording& recording);

}  // namespace perclock::internal
