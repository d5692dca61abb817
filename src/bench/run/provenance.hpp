#pragma once

#include <string>
#include <vector>

#include "bench/device/device.hpp"
#include "bench/model/environment.hpp"

namespace perclock::internal {

/// Such as "0.1.0".
std::string version();

/// Where, when and with what a run that starts now is made.
Environment describe_environment(const Device& device, std::vector<std::string> command);

}  // namespace perclock::internal
