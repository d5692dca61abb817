#pragma once

#include <cstddef>
#include <vector>

#include "bench/engine/session.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// How fast is a case over its window, straight after idling? In each turn the device idles, and
/// then the case runs and is measured without a break. A block is one turn of each case. A budget
/// is spent in pairs of blocks. In a fixed order the device idles only before a block.
Ending run_from_idle(Session& session);

/// How long that takes, for cases with these windows.
double from_idle_length_s(const std::vector<double>& windows_s, DeviceKind device,
                          const Settings& settings);

}  // namespace perclock::internal
