#pragma once

#include "bench/run/job.hpp"

namespace perclock::internal {

/// For a request with `py` workloads. Unless this process holds Python, it is replaced with the
/// same command, run by the package that the python3 on the PATH has. Throws DeviceError.
void prepare_for_scripts(Request& request);

/// Does that in any case. `who_needs` starts the error, as "py workloads need" does.
[[noreturn]] void hand_over_to_python(const std::vector<std::string>& command,
                                      const std::string& who_needs);

}  // namespace perclock::internal
