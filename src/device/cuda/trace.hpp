#pragma once

#include <span>

#include "core/case.hpp"
#include "core/known.hpp"
#include "runtime/cupti.hpp"

namespace perclock::internal {

/// Reads the records of WindowQueue::run_marked, in the order of their start.
Known<Trace> read_trace(std::span<const Activity> activities);

}  // namespace perclock::internal
