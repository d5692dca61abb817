#pragma once

#include <nanobind/nanobind.h>

#include "tools/common/command.hpp"

namespace perclock::internal {

void bind_judge(nanobind::module_& module);

/// `function` takes the files and the options, and must outlive the result.
PythonJudge judge_through(nanobind::handle function);

}  // namespace perclock::internal
