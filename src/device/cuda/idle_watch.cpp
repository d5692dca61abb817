#include "device/cuda/idle_watch.hpp"

#include <algorithm>

#include "device/stopwatch.hpp"
#include "perclock/error.hpp"
#include "runtime/cuda_error.hpp"
#include "runtime/cuda_handles.hpp"
#include "runtime/cupti.hpp"

namespace perclock::internal {
namespace {

// The default stream is busy whenever a stream that takes turns with it is. Work on the others
// shows in how long an event of the whole context takes.
bool poll_for_work(double seconds) {
  constexpr double longest_idle_wait_s = 30e-6;
  const CudaEvent event = create_event();
  const Stopwatch stopwatch;
  double waited_s = 0;
  int long_waits = 0;
  while (stopwatch.seconds() < seconds) {
    if (cudaStreamQuery(nullptr) == cudaErrorNotReady) return true;
    record_context(event);
    const double start_s = stopwatch.seconds();
    check_cuda(cudaEventSynchronize(event.get()), "waiting for the GPU");
    const double wait_s = stopwatch.seconds() - start_s;
    if (wait_s <= longest_idle_wait_s) continue;
    waited_s += wait_s;
    ++long_waits;
  }
  return long_waits > 2 && waited_s > seconds / 2;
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
