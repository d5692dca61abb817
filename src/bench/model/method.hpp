#pragma once

// The constants of the method that planning, analysis and reports must agree on.
// docs/method.md gives the reasons.

#include <cstddef>

namespace perclock::internal {

inline constexpr std::size_t max_cases = 64;

/// How many cases of a study run together, with the baseline.
inline constexpr int default_group_size = 5;

/// The fewest blocks on which a verdict rests.
inline constexpr int min_blocks = 4;

/// Under a power limit a GPU's clock is never steady: it oscillates with this period.
inline constexpr double power_period_s = 1.0;

/// A clock whose mean moves by more than this from one period to the next has not settled.
inline constexpr double settled_tolerance = 0.01;

/// A load under this share of the power limit stays under it as the chip warms, by some 3%.
inline constexpr double unthrottled_power_share = 0.95;

/// A host's time is known only roughly, so a smaller ratio of two says nothing.
inline constexpr double clear_host_gap = 1.25;

/// NVML's power and energy follow a new load within this time.
inline constexpr double sensor_lag_s = 0.1;

/// A call longer than this sets its own clock, and cannot share one with its neighbours.
inline constexpr double longest_shared_call_s = 5e-3;

/// The smallest kernel takes about three times as long, so a shorter call has launched nothing.
inline constexpr double shortest_real_call_s = 0.25e-6;

/// Above this clock sensitivity, cycles are the invariant of a case.
inline constexpr double sm_bound_sensitivity = 0.8;

/// A cold call's data was last touched this many cache sizes ago.
inline constexpr std::size_t cold_cache_multiple = 3;

}  // namespace perclock::internal
