#pragma once

#include "cli/command.hpp"
#include "cli/exit_code.hpp"

namespace perclock::internal {

/// Runs the job, shows its result and saves it.
ExitCode execute(const Invocation& invocation);

}  // namespace perclock::internal
