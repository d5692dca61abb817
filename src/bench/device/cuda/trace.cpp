#include "bench/device/cuda/trace.hpp"

#include <algorithm>
#include <array>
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

bool is_the_instruments(const Activity& activity) {
  return std::ranges::any_of(
      std::array{"stamp_kernel", "blocking_kernel", "publish_kernel", "flush_", "tick_kernel"},
      [&](std::string_view kernel) { return is_our(kernel, activity); });
}

double duration_s(std::uint64_t start_ns, std::uint64_t end_ns) {
  return end_ns > start_ns ? static_cast<double>(end_ns - start_ns) / 1e9 : 0;
}

struct Occupancy {
  double busy_s = 0;  // at least one operation ran
  double gaps_s = 0;  // none did, between the first and the last
};

Occupancy occupancy_of(std::span<const Activity> activities) {
  Occupancy total;
  std::optional<std::uint64_t> busy_until_ns;
  for (const Activity& each : activities) {
    if (is_the_instruments(each)) continue;
    const std::uint64_t until_ns = busy_until_ns.value_or(each.start_ns);
    total.gaps_s += duration_s(until_ns, each.start_ns);
    total.busy_s += duration_s(std::max(until_ns, each.start_ns), each.end_ns);
    busy_until_ns = std::max(until_ns, each.end_ns);
  }
  return total;
}

std::vector<const Activity*> stamps_among(std::span<const Activity> activities) {
  std::vector<const Activity*> stamps;
  for (const Activity& each : activities) {
    if (is_our("stamp_kernel", each)) stamps.push_back(&each);
  }
  return stamps;
}

constexpr const char* no_stamps = "CUPTI's records lack perclock's own kernels";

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
  const std::vector<const Activity*> stamps = stamps_among(activities);
  if (stamps.size() < 3) return Unknown{no_stamps};
  const Activity& marker = *stamps.front();
  const Activity& begin = *stamps[stamps.size() - 2];
  const Activity& end = *stamps.back();

  const auto call = activities.subspan(&marker - activities.data());
  Trace trace{.gaps_s = occupancy_of(call).gaps_s};
  double transfers_s = 0;
  for (const Activity& each : call) {
    if (is_the_instruments(each)) continue;
    if (each.kernel) {
      trace.kernels.push_back(*each.kernel);
    } else {
      ++trace.transfers;
      transfers_s += duration_s(each.start_ns, each.end_ns);
      if (each.touches_host) ++trace.host_transfers;
    }
    if (each.stream_id == begin.stream_id) continue;
    trace.on_default_stream |= each.stream_id == marker.stream_id;
    // Another stream is no fault if it forks from the measured one, and joins it again.
    if (each.start_ns < begin.start_ns || each.end_ns > end.end_ns) {
      ++trace.escaped;
      trace.escaped_s += duration_s(each.start_ns, each.end_ns);
    }
  }
  trace.transfers_s = transfers_s;
  return trace;
}

double busy_in_last_window_s(std::span<const Activity> activities) {
  const std::vector<const Activity*> stamps = stamps_among(activities);
  if (stamps.size() < 2) throw DeviceError(no_stamps);
  return occupancy_of(activities.subspan(stamps[stamps.size() - 2] - activities.data())).busy_s;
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
