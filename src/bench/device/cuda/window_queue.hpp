#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/stopwatch.hpp"
#include "bench/device/cuda/cupti.hpp"
#include "bench/device/cuda/measured_stream.hpp"
#include "bench/device/cuda/stamp.hpp"
#include "bench/device/device.hpp"
#include "bench/model/window.hpp"

namespace perclock::internal {

/// Stamped windows on one stream of the current GPU. Unless a window is direct or traced, the GPU
/// never waits for the host inside it: it is a single graph, or is queued whole behind a blocking
/// kernel.
class WindowQueue {
 public:
  /// Windows' start times are put on the axis of `stopwatch`.
  WindowQueue(MeasuredStream& measured, const Stopwatch& stopwatch);

  double timer_step_s() const { return static_cast<double>(timer_step_ns_) * 1e-9; }

  EnqueueWindow prepare(const WindowPlan& plan);
  std::vector<Timing> collect();

  /// Runs a gated or direct window for a profiler to see, and waits for the whole device. A stamp
  /// on the default stream marks the end of its lead-in. The queue must be empty.
  void run_marked(const WindowPlan& plan);

 private:
  Stream stream() const { return stream_.get(); }
  void wait() const { stream_.wait(); }

  void allocate_for(const WindowPlan& plan);
  void launch_lead_in(const WindowPlan& plan, Stream on);
  void launch_cache_flush(const WindowPlan& plan, Stream on);
  void launch_opening_stamp(const WindowPlan& plan, Stream on);
  void launch_closing_stamp(Stream on);
  void launch_ticks_for(bool closing, Stream on);
  void launch_write_back(Stream on);

  // Each returns what the host spent in the calls.
  double launch_timed_calls(const WindowPlan& plan, Stream on);
  double launch_stamped(const WindowPlan& plan, Stream on);
  double launch_while_blocked(const WindowPlan& plan, double hold_s = 0);
  double launch_directly(const WindowPlan& plan);
  void run_traced(const WindowPlan& plan);

  void publish(std::optional<double> host_s = std::nullopt);
  void read_published();
  Timing timing_of(Stamp* stamps) const;
  std::int64_t find_timer_step();
  void load_kernels();
  void align_clocks();

  bool is_coarse() const { return timer_step_ns_ > finest_coarse_step_ns; }
  Stamp* live() const { return static_cast<Stamp*>(live_.get()); }
  Stamp* slot(std::size_t index) const;

  MeasuredStream& stream_;
  const Stopwatch& stopwatch_;
  int sm_count_ = device_attribute(cudaDevAttrMultiProcessorCount);
  std::size_t cache_bytes_ = device_attribute(cudaDevAttrL2CacheSize);
  std::int64_t timer_mask_ = -1;  // the timer bits in use: fewer under PERCLOCK_REHEARSE
  std::int64_t timer_step_ns_;
  // The opening and the closing ones; then, for a coarse timer, pairs of ticks before and after.
  int window_stamps_ = (is_coarse() ? 6 : 2) * sm_count_;
  DeviceMemory live_;       // the running window's stamps
  MappedMemory published_;  // a slot for each window that has been enqueued and not read
  MappedMemory released_;   // the last ticket that may pass
  CudaEvent fence_ = create_event();
  std::shared_ptr<void> flush_buffer_;
  std::uint64_t tickets_ = 0;
  std::vector<std::optional<double>> unread_;  // the host's time in each such window
  std::vector<Timing> finished_;
  std::int64_t origin_ns_ = 0;
  std::optional<ActivityLog> log_;  // from a traced window until it is collected
};

}  // namespace perclock::internal
