#pragma once

#include <memory>

#include "device/device.hpp"

namespace perclock::internal {

/// The CPU, on the calling thread.
std::unique_ptr<Device> open_host_device();

}  // namespace perclock::internal
