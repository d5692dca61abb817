#pragma once

#include <string>
#include <vector>

#include "bench/workloads/user/script.hpp"
#include "tools/common/command.hpp"

namespace perclock::internal {

/// The whole program, for the binary and for the Python package's command. `command` starts with
/// the program's name. Returns the exit code, having printed any error.
int run_command_line(const std::vector<std::string>& command, const ScriptLoader& load_script = {},
                     const PythonJudge& judge = {});

}  // namespace perclock::internal
