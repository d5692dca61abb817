#include "bench/device/cuda/window_queue.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "bench/device/cuda/kernels.hpp"
#include "bench/device/cuda/trace.hpp"
#include "bench/model/method.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t slots = 256;

// Releases the blocking kernel at scope exit, so that an exception cannot leave the stream held.
class StreamRelease {
 public:
  StreamRelease(std::uint64_t& opened, std::uint64_t ticket) : opened_(opened), ticket_(ticket) {}
  StreamRelease(const StreamRelease&) = delete;
  StreamRelease& operator=(const StreamRelease&) = delete;
  ~StreamRelease() { opened_.store(ticket_); }

 private:
  std::atomic_ref<std::uint64_t> opened_;
  std::uint64_t ticket_;
};

}  // namespace

WindowQueue::WindowQueue(MeasuredStream& measured, const Stopwatch& stopwatch)
    : stream_(measured),
      stopwatch_(stopwatch),
      timer_step_ns_(find_timer_step()),
      live_(allocate_on_device(sizeof(Stamp) * window_stamps_)),
      published_(allocate_mapped(slots * sizeof(Stamp) * window_stamps_)),
      released_(allocate_mapped(sizeof(std::uint64_t))) {
  check_cuda(cudaMemsetAsync(live(), 0, sizeof(Stamp) * window_stamps_, stream()),
             "clearing the stamps");
  load_kernels();
  align_clocks();
}

std::int64_t WindowQueue::find_timer_step() {
  const MappedMemory step = allocate_mapped(sizeof(std::int64_t));
  auto* const step_ns = static_cast<std::int64_t*>(step.get());
  launch_timer_step(stream(), step_ns);
  wait();
  if (!is_rehearsal() || *step_ns > finest_coarse_step_ns) return *step_ns;
  timer_mask_ = -rehearsed_timer_step_ns;
  return rehearsed_timer_step_ns;
}

// CUDA loads a kernel at its first launch, and may wait for the GPU to do so. Behind a blocking
// kernel that would be a deadlock.
void WindowQueue::load_kernels() {
  launch_stamp(stream(), live(), sm_count_);
  launch_ticks_for(/*closing=*/false, stream());
  launch_flush(stream(), live(), 0, 0, sm_count_);
  launch_evict_persisting(stream(), live(), 0, sm_count_);
  launch_publish(stream(), live(), slot(0), 2 * sm_count_);
  wait();
}

// A stamp falls between two readings of the host's clock. The closest pair pins it best.
void WindowQueue::align_clocks() {
  double closest_s = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < 8; ++attempt) {
    const double before_s = stopwatch_.seconds();
    launch_stamp(stream(), slot(0), 1);
    wait();
    const double after_s = stopwatch_.seconds();
    if (after_s - before_s < closest_s) {
      closest_s = after_s - before_s;
      origin_ns_ = slot(0)->time_ns - static_cast<std::int64_t>((before_s + after_s) / 2 * 1e9);
    }
  }
}

EnqueueWindow WindowQueue::prepare(const WindowPlan& plan) {
  allocate_for(plan);
  if (plan.launch == Launch::traced && plan.timed == Timed::stream)
    return [this, plan] { run_traced(plan); };
  if (plan.launch != Launch::graph) {
    return [this, plan] {
      launch_lead_in(plan, stream());
      publish(plan.launch == Launch::gated ? launch_while_blocked(plan) : launch_directly(plan));
    };
  }
  const std::shared_ptr graph = stream_.capture(plan.workload, [&](Stream on, Workload* through) {
    WindowPlan captured = plan;
    captured.workload = through;
    launch_lead_in(captured, on);
    launch_stamped(captured, on);
  });
  return [this, graph] {
    check_cuda(cudaGraphLaunch(graph.get(), stream()), "launching a graph");
    publish();
  };
}

void WindowQueue::run_marked(const WindowPlan& plan) {
  // Work on a stream that does not wait for ours starts meanwhile, and so shows itself.
  constexpr double hold_s = 300e-6;
  allocate_for(plan);
  launch_lead_in(plan, stream());
  wait_for_device();
  launch_stamp(nullptr, live(), 1);
  wait_for_device();
  if (plan.launch == Launch::gated) {
    launch_while_blocked(plan, hold_s);
  } else {
    launch_stamped(plan, stream());
  }
  publish();
  wait_for_device();
  collect();
}

void WindowQueue::allocate_for(const WindowPlan& plan) {
  if (!plan.flush || flush_buffer_) return;
  const std::size_t bytes = cold_cache_multiple * cache_bytes_;
  try {
    flush_buffer_ = allocate_on_device(bytes);
  } catch (const DeviceError&) {
    if (plan.workload != nullptr) flush_buffer_ = plan.workload->borrow_memory(bytes);
    if (!flush_buffer_) throw;
  }
  check_cuda(cudaMemsetAsync(flush_buffer_.get(), 0, bytes, stream()), "clearing the flush buffer");
}

// Everything that may wait for the GPU, and so must come before the blocking kernel.
void WindowQueue::launch_lead_in(const WindowPlan& plan, Stream on) {
  if (plan.calls > 0) plan.workload->set_up(on);
  if (!plan.prime) return;
  launch_cache_flush(plan, on);
  launch_primers(plan, on);
}

void WindowQueue::launch_cache_flush(const WindowPlan& plan, Stream on) {
  if (!plan.flush) return;
  launch_evict_persisting(on, flush_buffer_.get(), cache_bytes_, sm_count_);
  launch_flush(on, flush_buffer_.get(), cold_cache_multiple * cache_bytes_, plan.dirty_share,
               sm_count_);
}

void WindowQueue::launch_opening_stamp(const WindowPlan& plan, Stream on) {
  // The flush evicted the stamps' own memory too, and their cost was calibrated warm.
  if (plan.flush) launch_stamp(on, live(), 2 * sm_count_);
  launch_ticks_for(/*closing=*/false, on);
  launch_stamp(on, live(), sm_count_);
}

void WindowQueue::launch_ticks_for(bool closing, Stream on) {
  if (!is_coarse()) return;
  launch_ticks(on, live() + static_cast<std::ptrdiff_t>(closing ? 4 : 2) * sm_count_, sm_count_,
               timer_step_ns_, timer_mask_);
}

void WindowQueue::launch_closing_stamp(Stream on) {
  launch_stamp(on, live() + sm_count_, sm_count_);
}

// Reads the part of the buffer that the flush left longest ago.
void WindowQueue::launch_write_back(Stream on) {
  launch_ticks_for(/*closing=*/false, on);
  launch_stamp(on, live(), sm_count_);
  launch_flush(on, flush_buffer_.get(), 2 * cache_bytes_, 0, sm_count_);
}

double WindowQueue::launch_timed_calls(const WindowPlan& plan, Stream on) {
  const double start_s = stopwatch_.seconds();
  // Only a kernel that is launched as usual waits for the whole of the one before it.
  launch_calls(plan, on, [&] {
    if (plan.separated) launch_closing_stamp(on);
  });
  return stopwatch_.seconds() - start_s;
}

// The flush comes last, so that the GPU has no time to write its dirty lines back.
double WindowQueue::launch_stamped(const WindowPlan& plan, Stream on) {
  if (!plan.prime) launch_cache_flush(plan, on);
  launch_opening_stamp(plan, on);
  if (plan.timed == Timed::device) {
    check_cuda(cudaEventRecord(fence_.get(), on), "recording an event");
    hold_context(fence_);
  }
  const double host_s = launch_timed_calls(plan, on);
  if (plan.timed == Timed::device) {
    record_context(fence_);
    check_cuda(cudaStreamWaitEvent(on, fence_.get()), "waiting for an event");
  }
  if (plan.timed == Timed::write_back) launch_write_back(on);
  launch_closing_stamp(on);
  launch_ticks_for(/*closing=*/true, on);
  return host_s;
}

double WindowQueue::launch_while_blocked(const WindowPlan& plan, double hold_s) {
  auto* const opened = static_cast<std::uint64_t*>(released_.get());
  const StreamRelease opener(*opened, ++tickets_);
  launch_blocking_kernel(stream(), opened, tickets_, plan.blocking_timeout_s, live());
  const double host_s = launch_stamped(plan, stream());
  sleep_for(hold_s);
  return host_s;
}

// The device is idle at both stamps, so all that the calls did, on any stream, lies between them.
double WindowQueue::launch_directly(const WindowPlan& plan) {
  if (!plan.prime) launch_cache_flush(plan, stream());
  wait_for_device();
  launch_ticks_for(/*closing=*/false, stream());
  launch_stamp(stream(), live(), sm_count_);
  if (plan.launch == Launch::traced) wait();  // only what starts after the stamp is counted
  const double host_s = launch_timed_calls(plan, stream());
  wait_for_device();
  if (plan.timed == Timed::write_back) launch_write_back(stream());
  launch_closing_stamp(stream());
  launch_ticks_for(/*closing=*/true, stream());
  return host_s;
}

// The stamps give only the clock, since the host's time lies between them too.
void WindowQueue::run_traced(const WindowPlan& plan) {
  ActivityLog& log = log_ ? *log_ : log_.emplace();
  launch_lead_in(plan, stream());
  publish(launch_directly(plan));
  read_published();
  Timing& timing = finished_.back();
  const double busy_s = std::max(busy_in_last_window_s(log.take()), 1e-9);
  if (timing.cycles) timing.cycles = std::max(1.0, *timing.cycles * busy_s / timing.elapsed_s);
  timing.elapsed_s = busy_s;
}

void WindowQueue::publish(std::optional<double> host_s) {
  launch_publish(stream(), live(), slot(unread_.size()), window_stamps_);
  unread_.push_back(host_s);
  if (unread_.size() == slots) read_published();
}

void WindowQueue::read_published() {
  const std::vector<std::optional<double>> host_s = std::exchange(unread_, {});
  wait();
  for (std::size_t i = 0; i < host_s.size(); ++i)
    finished_.emplace_back(timing_of(slot(i))).host_s = host_s[i];
}

Timing WindowQueue::timing_of(Stamp* stamps) const {
  const auto part = [&](std::size_t first, std::size_t count) {
    return std::span(stamps + first * sm_count_, count * sm_count_);
  };
  if (is_coarse()) {
    for (Stamp& stamp : part(0, 2)) stamp.time_ns &= timer_mask_;
    interpolate_times(part(0, 1), part(2, 2), timer_step_ns_);
    interpolate_times(part(1, 1), part(4, 2), timer_step_ns_);
  }
  return timing_between(part(0, 1), part(1, 1), origin_ns_);
}

std::vector<Timing> WindowQueue::collect() {
  log_.reset();
  read_published();
  return std::exchange(finished_, {});
}

Stamp* WindowQueue::slot(std::size_t index) const {
  return static_cast<Stamp*>(published_.get()) + index * window_stamps_;
}

}  // namespace perclock::internal
