#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "bench/model/window.hpp"

namespace perclock::internal {

// These take the windows of one case that ran without a break, in run order, on a GPU.

/// How many of the last windows come closest to lasting `duration_s`: at least one, if any.
std::size_t windows_in_last(std::span<const Window> windows, double duration_s);

/// The cycles of the windows over their time.
double mean_clock_hz(std::span<const Window> windows);

/// How far the mean clock of the last `count` windows lies from that of the whole power period
/// before them, as a fraction. Empty if no period came before.
std::optional<double> clock_movement(std::span<const Window> windows, std::size_t count);

}  // namespace perclock::internal
