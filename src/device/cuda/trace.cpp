#include "device/cuda/trace.hpp"

#include <algorithm>
#include <string_view>
#include <vector>

namespace perclock::internal {
namespace {

bool is_our(std::string_view kernel, const Activity& activity) {
  return activity.kernel && activity.kernel->name.starts_with("perclock::") &&
         activity.kernel->name.find(kernel) != std::string::npos;
}

}  // namespace

Known<Trace> read_trace(std::span<const Activity> activities) {
  std::vector<const Activity*> stamps;
  for (const Activity& each : activities) {
    if (is_our("stamp_kernel", each)) stamps.push_back(&each);
  }
  if (stamps.size() < 3) return Unknown{"CUPTI's records lack perclock's own kernels"};
  const Activity& marker = *stamps.front();
  const Activity& begin = *stamps[stamps.size() - 2];
  const Activity& end = *stamps.back();

  Trace trace;
  for (const Activity& each : activities.subspan(&marker - activities.data())) {
    const auto ours = [&](std::string_view kernel) { return is_our(kernel, each); };
    if (ours("stamp_kernel") || ours("gate_kernel") || ours("publish_kernel") || ours("flush_") ||
        ours("tick_kernel"))
      continue;
    if (each.kernel) {
      trace.kernels.push_back(*each.kernel);
    } else {
      ++trace.transfers;
      if (each.touches_host) ++trace.host_transfers;
    }
    if (each.stream_id == begin.stream_id) continue;
    trace.on_default_stream |= each.stream_id == marker.stream_id;
    // Another stream is no fault if it forks from the measured one, and joins it again.
    if (each.start_ns < begin.start_ns || each.end_ns > end.end_ns) {
      ++trace.escaped;
      trace.escaped_s += static_cast<double>(each.end_ns - each.start_ns) / 1e9;
    }
  }
  return trace;
}

}  // namespace perclock::internal
