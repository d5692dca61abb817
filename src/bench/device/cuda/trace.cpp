#include "bench/device/cuda/trace.hpp"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/stopwatch.hpp"
#include "bench/device/cuda/cupti.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

bool is_our(std::string_view kernel, const Activity& activity) {
  return activity.kernel && activity.kernel->name.starts_with("perclock::") &&
         activity.kernel->name.find(kernel) != std::string::npos;
}

// The default stream is busy whenever a blocking stream is. Work on non-blocking streams shows in
// how long an event of the whole context takes.
bool poll_for_work(double seconds) {
  const CudaEvent event = create_event();
  std::vector<double> waits_s;
  for (const Stopwatch stopwatch; waits_s.empty() || stopwatch.seconds() < seconds;) {
    if (cudaStreamQuery(nullptr) == cudaErrorNotReady) return true;
    record_context(event);
    const double start_s = stopwatch.seconds();
    check_cuda(cudaEventSynchronize(event.get()), "waiting for the GPU");
    waits_s.push_back(stopwatch.seconds() - start_s);
  }
  // How long an idle GPU takes to answer depends on the host.
  const double longest_idle_s = std::min(2 * std::ranges::min(waits_s) + 20e-6, 500e-6);
  std::erase_if(waits_s, [&](double wait_s) { return wait_s <= longest_idle_s; });
  return waits_s.size() > 2 && std::reduce(waits_s.begin(), waits_s.end()) > seconds / 2;
}

OtherWork names_of(const std::vector<Activity>& activities) {
  OtherWork work;
  for (const Activity& each : activities) {
    if (each.kernel && std::ranges::count(work.kernels, each.kernel->name) == 0)
      work.kernels.push_back(each.kernel->name);
  }
  return work;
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
    if (ours("stamp_kernel") || ours("blocking_kernel") || ours("publish_kernel") ||
        ours("flush_") || ours("tick_kernel"))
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

std::optional<OtherWork> watch_idle_context(double seconds) {
  wait_for_device();
  std::optional<ActivityLog> log;
  try {
    log.emplace();
  } catch (const DeviceError&) {
    return poll_for_work(seconds) ? std::optional(OtherWork{}) : std::nullopt;
  }
  sleep_for(seconds);
  wait_for_device();
  const std::vector<Activity> activities = log->take();
  return activities.empty() ? std::nullopt : std::optional(names_of(activities));
}

}  // namespace perclock::internal
