#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_nvfp4_load(nanobind::module_& module);

}  // namespace perclock::internal
