#pragma once

#include "tools/common/command.hpp"

namespace perclock::internal {

/// Fills in the paths that this process writes to, and makes their folders if they name its rank.
void name_outputs(Invocation& invocation);

/// Under a launcher, unless a device was given.
void take_local_gpu(Invocation& invocation);

/// `--device all`: runs the command again for each GPU, all at once, and reports on them together.
ExitCode execute_on_all_gpus(const Invocation& invocation);

}  // namespace perclock::internal
