#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_checkpoints(nanobind::module_& module);

}  // namespace perclock::internal
