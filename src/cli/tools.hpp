#pragma once

#include <vector>

#include "tools/common/command.hpp"

namespace perclock::internal {

/// In the order of --help.
const std::vector<Tool>& tools();

}  // namespace perclock::internal
