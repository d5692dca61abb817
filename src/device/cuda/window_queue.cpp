#include "device/cuda/window_queue.hpp"

#include <atomic>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include "core/method.hpp"
#include "device/cuda/kernels.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t slots = 256;

// Opens a gate on the way out of a scope, so that an exception cannot leave the stream blocked.
class GateOpener {
 public:
  GateOpener(std::uint64_t& opened, std::uint64_t ticket) : opened_(opened), ticket_(ticket) {}
  GateOpener(const GateOpener&) = delete;
  GateOpener& operator=(const GateOpener&) = delete;
  ~GateOpener() { opened_.store(ticket_); }

 private:
  std::atomic_ref<std::uint64_t> opened_;
  std::uint64_t ticket_;
};

}  // namespace

WindowQueue::WindowQueue(const MeasuredStream& measured, const Stopwatch& stopwatch)
    : stream_(measured),
      flush_bytes_(cold_cache_multiple * device_attribute(cudaDevAttrL2CacheSize)),
      live_(allocate_on_device(2 * sizeof(Stamp) * sm_count_)),
      published_(allocate_mapped(slots * 2 * sizeof(Stamp) * sm_count_)),
      gate_(allocate_mapped(sizeof(std::uint64_t))) {
  check_cuda(cudaMemsetAsync(live(), 0, 2 * sizeof(Stamp) * sm_count_, stream()),
             "clearing the stamps");
  load_kernels();
  align_with(stopwatch);

  const MappedMemory step = allocate_mapped(sizeof(std::int64_t));
  auto* const step_ns = static_cast<std::int64_t*>(step.get());
  launch_timer_step(stream(), step_ns);
  wait();
  timer_step_s_ = static_cast<double>(*step_ns) * 1e-9;
}

// CUDA loads a kernel at its first launch, and may wait for the GPU to do so. Behind a closed gate
// that would be a deadlock.
void WindowQueue::load_kernels() {
  launch_stamp(stream(), live(), sm_count_);
  launch_flush(stream(), live(), 0, sm_count_);
  launch_publish(stream(), live(), slot(0), 2 * sm_count_);
  wait();
}

// A stamp falls between two readings of the host's clock. The closest pair pins it best.
void WindowQueue::align_with(const Stopwatch& stopwatch) {
  double closest_s = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < 8; ++attempt) {
    const double before_s = stopwatch.seconds();
    launch_stamp(stream(), slot(0), 1);
    wait();
    const double after_s = stopwatch.seconds();
    if (after_s - before_s < closest_s) {
      closest_s = after_s - before_s;
      origin_ns_ = slot(0)->time_ns - static_cast<std::int64_t>((before_s + after_s) / 2 * 1e9);
    }
  }
}

EnqueueWindow WindowQueue::prepare(const WindowPlan& plan) {
  allocate_for(plan);
  if (plan.launch != Launch::graph) {
    return [this, plan] {
      launch_lead_in(plan, stream());
      if (plan.launch == Launch::gated) {
        launch_behind_gate(plan);
      } else {
        launch_directly(plan);
      }
      publish();
    };
  }
  const auto launch_window = [&](Stream on) {
    launch_lead_in(plan, on);
    launch_stamped(plan, on);
  };
  const std::shared_ptr graph =
      upload_graph(stream_.capture(plan.workload, launch_window), stream());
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
    launch_behind_gate(plan, hold_s);
  } else {
    launch_stamped(plan, stream());
  }
  publish();
  wait_for_device();
  collect();
}

void WindowQueue::allocate_for(const WindowPlan& plan) {
  if (!plan.flush || flush_buffer_) return;
  flush_buffer_ = allocate_on_device(flush_bytes_);
  check_cuda(cudaMemsetAsync(flush_buffer_.get(), 0, flush_bytes_, stream()),
             "clearing the flush buffer");
}

void WindowQueue::launch_lead_in(const WindowPlan& plan, Stream on) {
  if (plan.calls > 0) plan.workload->set_up(on);
  if (plan.flush) launch_flush(on, flush_buffer_.get(), flush_bytes_, sm_count_);
  launch_primers(plan, on);
}

void WindowQueue::launch_stamped(const WindowPlan& plan, Stream on) {
  // The flush evicted the stamps' own memory too, and their cost was calibrated warm.
  if (plan.flush) launch_stamp(on, live(), 2 * sm_count_);
  launch_stamp(on, live(), sm_count_);
  launch_calls(plan, on);
  launch_stamp(on, live() + sm_count_, sm_count_);
}

void WindowQueue::launch_behind_gate(const WindowPlan& plan, double hold_s) {
  auto* const opened = static_cast<std::uint64_t*>(gate_.get());
  const GateOpener opener(*opened, ++tickets_);
  launch_gate(stream(), opened, tickets_, plan.gate_timeout_s, live());
  launch_stamped(plan, stream());
  sleep_for(hold_s);
}

// The device is idle at both stamps, so all that the calls did, on any stream, lies between them.
void WindowQueue::launch_directly(const WindowPlan& plan) {
  wait_for_device();
  launch_stamp(stream(), live(), sm_count_);
  launch_calls(plan, stream());
  wait_for_device();
  launch_stamp(stream(), live() + sm_count_, sm_count_);
}

void WindowQueue::publish() {
  launch_publish(stream(), live(), slot(unread_), 2 * sm_count_);
  if (++unread_ == slots) read_published();
}

void WindowQueue::read_published() {
  const std::size_t count = std::exchange(unread_, 0);
  wait();
  for (std::size_t i = 0; i < count; ++i) {
    const std::span<const Stamp> begin(slot(i), sm_count_);
    const std::span<const Stamp> end(slot(i) + sm_count_, sm_count_);
    finished_.push_back(timing_between(begin, end, origin_ns_));
  }
}

std::vector<Timing> WindowQueue::collect() {
  read_published();
  return std::exchange(finished_, {});
}

Stamp* WindowQueue::slot(std::size_t index) const {
  return static_cast<Stamp*>(published_.get()) + index * 2 * sm_count_;
}

}  // namespace perclock::internal
