#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_moe(nanobind::module_& module);

}  // namespace perclock::internal
