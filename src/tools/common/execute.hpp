#pragma once

#include "tools/common/command.hpp"

namespace perclock::internal {

// Each runs its job, shows the result and saves it.
ExitCode execute(const Invocation& invocation);
ExitCode execute_study(const Invocation& invocation);

}  // namespace perclock::internal
