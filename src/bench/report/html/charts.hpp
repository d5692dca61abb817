#pragma once

#include "bench/model/study.hpp"
#include "bench/report/page.hpp"

namespace perclock::internal {

/// Throughput against clock, figures with their intervals, and the timeline: those that have data.
/// An invalid case shows only in the timeline.
void add_charts(Page& page, const Study& study);

/// Time or throughput against size, with a line for each case, where sizes vary.
void add_size_charts(Page& page, const Study& study);

}  // namespace perclock::internal
