#pragma once

#include "bench/model/study.hpp"
#include "bench/report/page.hpp"

namespace perclock::internal {

/// How it was measured: the device, the workloads and their kernels, and why any figure is missing.
void add_method(Page& page, const Study& study);

}  // namespace perclock::internal
