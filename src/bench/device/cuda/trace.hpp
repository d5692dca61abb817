#pragma once

#include <optional>
#include <span>

#include "base/known.hpp"
#include "bench/device/cuda/cupti.hpp"
#include "bench/model/case.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// Reads the records of WindowQueue::run_marked, in the order of their start.
Known<Trace> read_trace(std::span<const Activity> activities);

/// For how long the GPU ran anything, on any stream, after the last stamp but one.
/// Throws DeviceError if the records lack those stamps.
double busy_in_last_window_s(std::span<const Activity> activities);

/// As Device::watch_idle, for the current context.
std::optional<OtherWork> watch_idle_context(double seconds);

}  // namespace perclock::internal
