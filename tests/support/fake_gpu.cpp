#include "support/fake_gpu.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "bench/device/cuda/stamp.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

const KernelModel& model_of(Workload& workload) {
  return dynamic_cast<FakeKernel&>(workload).model;
}

// How the kernel behaves in this window. It counts the window's plain calls.
KernelModel model_in(const WindowPlan& plan, FakeKernel& kernel, double extra_cycles) {
  KernelModel model = kernel.model;
  const bool is_replayed = plan.launch == Launch::graph;
  model.cycles = model.cycles * (is_replayed ? model.replayed_share : 1) + extra_cycles;
  if (plan.timed == Timed::device) model.cycles += model.side_cycles;
  if (!plan.separated)
    model.cycles *= model.overlapped_share + (1 - model.overlapped_share) / plan.calls;
  if (is_replayed) return model;
  const int before = std::exchange(kernel.plain_calls, kernel.plain_calls + plan.calls);
  if (const int every = model.waits_every)
    model.waits = before / every < kernel.plain_calls / every;
  return model;
}

}  // namespace

FakeGpu::FakeGpu(const Datasheet& card) : timer_step_ns_(card.timer_step_ns) {
  info_.kind = DeviceKind::cuda;
  info_.name = card.name;
  info_.uuid = std::string("GPU-00000000-0000-0000-0000-000000000000");
  info_.pci_bus_id = std::string("00000000:01:00.0");
  info_.compute_capability = card.compute_capability;
  info_.sm_count = card.sms;
  info_.cache_bytes = static_cast<std::uint64_t>(card.cache_mib) << 20U;
  info_.dram_bytes_per_s = card.dram_bytes_per_s;
  info_.timer_step_s = static_cast<double>(card.timer_step_ns) * 1e-9;
  info_.cycle_counter = std::string("simulated");
}

CallTimes FakeGpu::run_once(Workload& workload, int copy) {
  const KernelModel& model = model_of(workload);
  const double busy_s = run({.workload = &workload, .first_copy = copy}).elapsed_s;
  return {.host_s = host_s_of(model) + (model.waits ? busy_s : 0),
          .overrun_s = model.escapes ? busy_s : 2e-6};
}

double FakeGpu::host_s_of(const KernelModel& model) const {
  return model.host_s * (now_s_ < host_slows_from_s ? 1 : 1.5);
}

int FakeGpu::try_capture(Workload& workload, std::optional<int> /*operations*/) {
  const KernelModel& model = model_of(workload);
  if (!model.capturable || model.waits || model.kernel == nullptr) throw NotReplayable("planted");
  return model.launches;
}

Known<Trace> FakeGpu::trace(const WindowPlan& plan) {
  if (!has_cupti) return Unknown{"another profiler holds CUPTI"};
  const KernelModel& model = model_of(*plan.workload);
  if (model.kernel == nullptr) return Trace{};
  const double duration_s = model.cycles / 1980e6;
  return Trace{.kernels = {{.name = model.kernel, .duration_s = duration_s}},
               .escaped = model.escapes ? 1 : 0,
               .escaped_s = model.escapes ? duration_s : 0,
               .flushed = plan.flush};
}

EnqueueWindow FakeGpu::prepare(const WindowPlan& plan) {
  if (plan.launch == Launch::graph && plan.workload != nullptr) {
    const int failing = model_of(*plan.workload).failing_capture;
    if (failing > 0 && ++captures_ == failing) throw NotReplayable("planted");
  }
  const double extra_cycles = plan.launch == Launch::graph ? cycles_of_a_new_graph() : 0;
  return [this, plan, extra_cycles] { finished_.push_back(run(plan, extra_cycles)); };
}

std::vector<Timing> FakeGpu::collect() {
  if (now_s_ > fails_at_s) throw DeviceError("the GPU has fallen off the bus");
  idle(50e-6);  // the host's turnaround
  return std::exchange(finished_, {});
}

// A line that a call brings into L2 evicts another, which is dirty as often as the flush made it.
Timing FakeGpu::run(const WindowPlan& plan, double extra_cycles) {
  constexpr double cache_s = 16e-6;  // to read all of L2 from DRAM, or to write it back
  idle(5e-6 + (plan.launch == Launch::gated ? host_s_per_call * plan.calls : 0));
  Timing timing{
      .start_s = now_s_, .elapsed_s = stamp_cost_s, .cycles = 1980, .sms = *info_.sm_count};
  if (plan.flush && plan.workload == nullptr) ++lone_flushes;
  double dirty_s = plan.dirty_share * cache_s;
  auto* const kernel = plan.calls > 0 ? dynamic_cast<FakeKernel*>(plan.workload) : nullptr;
  if (kernel != nullptr) {
    KernelModel model = model_in(plan, *kernel, extra_cycles);
    const double evicted_s =
        plan.flush ? plan.dirty_share * (model.read_s + model.write_s) : model.write_s;
    model.memory_s = std::max(model.memory_s, model.read_s + evicted_s);
    dirty_s += plan.calls * (model.write_s - evicted_s);

    if (plan.launch != Launch::graph) timing.host_s = host_s_of(model) * plan.calls;
    timing.gate_timed_out = plan.launch == Launch::gated && model.waits;
    if (timing.gate_timed_out) idle(plan.blocking_timeout_s);
    if (plan.launch == Launch::gated && kernel->description().user_code) idle(model.host_s);
    kernel->set_up(nullptr);
    idle(model.setup_s);
    if (plan.flush) kernel->history->push_back(FakeKernel::flush);
    launch_primers(plan, nullptr);
    if (plan.prime) {
      execute(model, 1);
    } else if (plan.flush) {
      model.cycles += model.cold_cycles;
    }
    timing.start_s = now_s_;
    launch_calls(plan, nullptr);
    const double cycles = execute(model, plan.calls);
    const double busy_s = now_s_ - timing.start_s;
    if (plan.separated) idle((plan.calls - 1) * stamp_cost_s);
    timing.elapsed_s += now_s_ - timing.start_s;
    timing.cycles = cycles * timing.elapsed_s / busy_s;
  }
  if (plan.timed == Timed::write_back) timing.elapsed_s = 2 * cache_s + dirty_s;
  crowd_at_times(timing);
  idle(stamp_cost_s);
  return timer_step_ns_ > 0 ? as_the_timer_reads(timing) : timing;
}

// Through the product's own interpolation, on a few SMs. Between windows the clock is 5% higher
// than in them, and a block sees the timer's step up to 40 ns late.
Timing FakeGpu::as_the_timer_reads(const Timing& exact) {
  constexpr std::uint32_t sms = 8;
  constexpr double gap_ns = 1500;  // between a stamp and the kernel that waits for the steps
  const auto step = static_cast<double>(timer_step_ns_);
  const double counted = exact.cycles.value_or(0);
  const double ghz = 1.05 * counted / exact.elapsed_s / 1e9;
  const auto stamps_at = [&](double time_ns, double cycles, double ticks_from_ns) {
    std::vector<Stamp> stamps;
    std::vector<Stamp> ticks;
    for (std::uint32_t sm = 0; sm < sms; ++sm) {
      stamps.push_back({std::llround(cycles), std::llround(std::floor(time_ns / step) * step), sm});
      for (const int steps : {0, 3}) {
        const double tick_ns = (std::ceil(ticks_from_ns / step) + steps) * step;
        const double seen_ns = tick_ns + std::uniform_real_distribution(0.0, 40.0)(jitter_);
        ticks.push_back(
            {std::llround(cycles + (seen_ns - time_ns) * ghz), std::llround(tick_ns), sm});
      }
    }
    interpolate_times(stamps, ticks, timer_step_ns_);
    return stamps;
  };
  const double start_ns = 1e9 * exact.start_s;
  const double end_ns = 1e9 * end_s(exact);
  Timing read = exact;
  read.elapsed_s = timing_between(stamps_at(start_ns, 0, start_ns - gap_ns - 4 * step),
                                  stamps_at(end_ns, counted, end_ns + gap_ns), 0)
                       .elapsed_s;
  return read;
}

void FakeGpu::crowd_at_times(Timing& timing) {
  if (now_s_ >= crowded_from_s && ++windows_ % 7 == 0) {
    timing.cycles.reset();
    timing.sms = 0;
  }
}

}  // namespace perclock::internal
