#pragma once

#include <string>
#include <vector>

#include "core/environment.hpp"
#include "device/device.hpp"

namespace perclock::internal {

/// Such as "0.1.0".
std::string version();

/// Where, when and with what a run that starts now is made.
Environment describe_environment(const Device& device, std::vector<std::string> command);

}  // namespace perclock::internal
