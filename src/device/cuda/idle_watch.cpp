#include "device/cuda/idle_watch.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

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
