#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_nvfp4(nanobind::module_& module);

}  // namespace perclock::internal
