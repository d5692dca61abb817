#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/device/workload.hpp"
#include "bench/model/environment.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/settings.hpp"
#include "bench/model/window.hpp"

namespace perclock::internal {

/// Far longer than the host needs to queue a window, and well under a display's watchdog.
inline constexpr double usual_blocking_timeout_s = 0.25;

/// What lies between a window's stamps.
enum class Timed : std::uint8_t {
  stream,      ///< the calls' work on the measured stream
  device,      ///< their work on every stream, none of which starts early. The launch is gated
  write_back,  ///< the eviction of what the calls left in the cache, which is slower if it is dirty
};

/// One window, as a device is to run it: [set up] [flush] [prime] stamp, calls, stamp.
struct WindowPlan {
  Workload* workload = nullptr;
  Launch launch = Launch::direct;
  int calls = 1;
  int first_copy = 0;  ///< each call takes the next copy, wrapping round
  bool flush = false;  ///< empty the cache first
  bool prime = false;  ///< make an untimed call on each of its copies first, which fills the cache
  double blocking_timeout_s = usual_blocking_timeout_s;
  double dirty_share = 0;  ///< of its lines that the flush writes
  bool separated = false;  ///< a stamp follows each call, so that none can overlap the next
  Timed timed = Timed::stream;
};

/// One plain call, by the host's clock.
struct CallTimes {
  double host_s = 0;     ///< until it returned
  double overrun_s = 0;  ///< from the end of its stream's work to the end of all the device's
};

/// Puts a planned window on its device's queue, as often as it is called.
/// It must outlive neither the device nor the workload.
using EnqueueWindow = std::function<void()>;

/// Runs windows and times them. It decides nothing: what runs when is the engine's business.
/// Failures throw DeviceError.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  /// The versions of the software between perclock and the hardware.
  virtual std::map<std::string, std::string> software() const = 0;

  /// The stream on which windows run.
  virtual Stream stream() const { return nullptr; }

  /// Sets up and makes one call, and waits for the whole device. This loads the workload's code.
  virtual CallTimes run_once(Workload& workload, int copy) = 0;

  /// Captures the workload, which has run, and returns how many nodes a call has in a graph. A
  /// trace gives the `operations` that must be among them. Throws NotReplayable, and stays usable.
  virtual int try_capture(Workload& /*workload*/, std::optional<int> /*operations*/) {
    throw NotReplayable("the device has no graphs");
  }

  /// Launches nothing for so long, and says what the device ran for this process all the same.
  virtual std::optional<OtherWork> watch_idle(double /*seconds*/) { return std::nullopt; }

  /// What the plan's calls put on the device. The plan is gated or direct.
  virtual Known<Trace> trace(const WindowPlan& plan) = 0;

  /// Does all that can be done ahead, such as capturing a graph, which may throw NotReplayable.
  virtual EnqueueWindow prepare(const WindowPlan& plan) = 0;

  /// Waits for the windows enqueued since the last call, and returns them in order.
  virtual std::vector<Timing> collect() = 0;

  /// The time on the axis of windows and telemetry.
  virtual double now_s() const = 0;

  virtual void rest(double seconds) = 0;

  virtual void start_telemetry() = 0;
  virtual std::vector<TelemetrySample> samples_since(double /*time_s*/) const { return {}; }
  virtual Known<Telemetry> stop_telemetry() = 0;
};

/// Launches a plan's calls, rotating over the copies, with `between` after each but the last.
template <class Between>
void launch_calls(const WindowPlan& plan, Stream stream, const Between& between) {
  if (plan.calls == 0) return;
  const int copies = plan.workload->description().copies;
  for (int call = 0, copy = plan.first_copy; call < plan.calls; ++call) {
    if (call > 0) between();
    plan.workload->launch(stream, copy);
    if (++copy == copies) copy = 0;
  }
}

inline void launch_calls(const WindowPlan& plan, Stream stream) {
  launch_calls(plan, stream, [] {});
}

inline void launch_primers(WindowPlan plan, Stream stream) {
  if (!plan.prime) return;
  plan.calls = std::min(plan.calls, plan.workload->description().copies);
  launch_calls(plan, stream);
}

}  // namespace perclock::internal
