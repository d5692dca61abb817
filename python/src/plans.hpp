#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

/// The plans that PyTorch's layers launch.
void bind_plans(nanobind::module_& module);

}  // namespace perclock::internal
