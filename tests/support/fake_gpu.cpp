#include "support/fake_gpu.hpp"

#include <algorithm>
#include <utility>

#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

const KernelModel& model_of(Workload& workload) {
  return dynamic_cast<FakeKernel&>(workload).model;
}

}  // namespace

FakeGpu::FakeGpu() {
  info_.kind = DeviceKind::cuda;
  info_.name = "Simulated H100";
  info_.uuid = std::string("GPU-00000000-0000-0000-0000-000000000000");
  info_.pci_bus_id = std::string("00000000:01:00.0");
  info_.compute_capability = 90;
  info_.sm_count = 132;
  info_.cache_bytes = 50 << 20;
  info_.dram_bytes_per_s = 3.35e12;
  info_.cycle_counter = std::string("simulated");
}

CallTimes FakeGpu::run_once(Workload& workload, int copy) {
  const KernelModel& model = model_of(workload);
  const double busy_s = run({.workload = &workload, .first_copy = copy}).elapsed_s;
  return {.host_s = model.host_s + (model.waits ? busy_s : 0),
          .overrun_s = model.escapes ? busy_s : 2e-6};
}

int FakeGpu::try_capture(Workload& workload, std::optional<int> /*operations*/) {
  const KernelModel& model = model_of(workload);
  if (!model.capturable || model.waits || model.kernel == nullptr) throw NotReplayable("planted");
  return 1;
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
  Timing timing{.start_s = now_s_, .elapsed_s = stamp_cost_s, .cycles = 1980, .sms = 132};
  if (plan.flush && plan.workload == nullptr) ++lone_flushes;
  double dirty_s = plan.dirty_share * cache_s;
  auto* const kernel = plan.calls > 0 ? dynamic_cast<FakeKernel*>(plan.workload) : nullptr;
  if (kernel != nullptr) {
    KernelModel model = kernel->model;
    const bool is_replayed = plan.launch == Launch::graph;
    model.cycles = model.cycles * (is_replayed ? model.replayed_share : 1) + extra_cycles;
    if (plan.timed == Timed::device) model.cycles += model.side_cycles;
    if (!plan.separated)
      model.cycles *= model.overlapped_share + (1 - model.overlapped_share) / plan.calls;
    const double evicted_s =
        plan.flush ? plan.dirty_share * (model.read_s + model.write_s) : model.write_s;
    model.memory_s = std::max(model.memory_s, model.read_s + evicted_s);
    dirty_s += plan.calls * (model.write_s - evicted_s);

    if (!is_replayed) {
      const int before = std::exchange(kernel->plain_calls, kernel->plain_calls + plan.calls);
      if (const int every = model.waits_every)
        model.waits = before / every < kernel->plain_calls / every;
      timing.host_s = model.host_s * plan.calls;
    }
    timing.gate_timed_out = plan.launch == Launch::gated && model.waits;
    if (timing.gate_timed_out) idle(plan.gate_timeout_s);
    if (plan.launch == Launch::gated && kernel->description().user_code) idle(model.host_s);
    kernel->set_up(nullptr);
    idle(model.setup_s);
    if (plan.flush) kernel->history->push_back(FakeKernel::flush);
    launch_primers(plan, nullptr);
    if (plan.prime) execute(model, 1);
    if (plan.flush && !plan.prime) model.cycles += model.cold_cycles;
    timing.start_s = now_s_;
    launch_calls(plan, nullptr);
    const double cycles = execute(model, plan.calls);
    const double busy_s = now_s_ - timing.start_s;
    if (plan.separated) idle((plan.calls - 1) * stamp_cost_s);
    timing.elapsed_s += now_s_ - timing.start_s;
    timing.cycles = cycles * timing.elapsed_s / busy_s;
  }
  if (plan.timed == Timed::write_back) timing.elapsed_s = 2 * cache_s + dirty_s;
  idle(stamp_cost_s);
  return timing;
}

}  // namespace perclock::internal
