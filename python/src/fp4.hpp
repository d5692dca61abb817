#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_fp4(nanobind::module_& module);

}  // namespace perclock::internal
