#pragma once

#include "core/result.hpp"
#include "io/page.hpp"

namespace perclock::internal {

/// The end of a report: what ran, on what and how, and why any figure is missing.
void add_method(Page& page, const Result& result);

}  // namespace perclock::internal
