#pragma once

#include <string>
#include <vector>

#include "formats/weights.hpp"

namespace perclock::internal {

/// Reads a weight's scales, a piece at a time, and says which are not finite or have a wrong sign.
std::vector<std::string> scale_faults(const Weight& weight);

}  // namespace perclock::internal
