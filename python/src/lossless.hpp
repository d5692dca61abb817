#pragma once

#include <nanobind/nanobind.h>

namespace perclock::internal {

void bind_lossless(nanobind::module_& module);

}  // namespace perclock::internal
