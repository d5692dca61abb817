#pragma once

#include <string>
#include <vector>

namespace perclock::internal {

/// Replaces this process with the same command, run by the Python package that the python3 on the
/// PATH has. Returns only by throwing DeviceError.
[[noreturn]] void hand_over_to_python(const std::vector<std::string>& command);

}  // namespace perclock::internal
