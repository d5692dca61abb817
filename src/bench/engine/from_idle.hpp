#pragma once

#include <cstddef>
#include <vector>

#include "bench/engine/session.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// How fast is a case over its window, straight after idling? In its turn the device rests, and
/// then the case runs without a break, and all of that is measured. A block is one turn of each.
/// In a fixed order the device rests only before a block, as it does before most benchmarks.
Ending run_from_idle(Session& session);

/// How long that takes, for cases with these windows.
double from_idle_length_s(const std::vector<double>& windows_s, DeviceKind device,
                          const Settings& settings);

}  // namespace perclock::internal
