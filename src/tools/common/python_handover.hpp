#pragma once

#include "bench/run/job.hpp"

namespace perclock::internal {

/// For a request with `py` workloads. Unless this process holds Python, it is replaced with the
/// same command, run by the package that the python3 on the PATH has. Throws DeviceError.
void prepare_for_scripts(Request& request);

}  // namespace perclock::internal
