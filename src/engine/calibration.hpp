#pragma once

#include "device/device.hpp"

namespace perclock::internal {

/// The length of a window with no call in it, which every window holds once.
double measure_stamp_cost_s(Device& device, Launch launch);

}  // namespace perclock::internal
