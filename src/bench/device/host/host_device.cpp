#include "bench/device/host/host_device.hpp"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <system_error>
#include <utility>
#include <vector>

#include "base/stopwatch.hpp"
#include "bench/device/host/machine.hpp"
#include "bench/model/method.hpp"

namespace perclock::internal {
namespace {

class HostDevice final : public Device {
 public:
  HostDevice() {
    const Unknown not_a_gpu{"the host is not a GPU"};
    info_.kind = DeviceKind::host;
    info_.name = cpu_name();
    info_.uuid = info_.pci_bus_id = not_a_gpu;
    info_.compute_capability = info_.sm_count = not_a_gpu;
    info_.power_limit_w = info_.start_temperature_c = not_a_gpu;
    info_.lockable_clocks_mhz = not_a_gpu;
    info_.dram_bytes_per_s = not_a_gpu;
    info_.memory_bytes = total_memory_bytes();
    info_.cache_bytes = last_level_cache_bytes();
    info_.cycle_counter = counter_.source();
    timespec step{};
    clock_getres(CLOCK_MONOTONIC, &step);
    info_.timer_step_s = static_cast<double>(step.tv_nsec) * 1e-9;
  }

  const DeviceInfo& info() const override { return info_; }
  std::map<std::string, std::string> software() const override { return {}; }

  CallTimes run_once(Workload& workload, int copy) override {
    return {.host_s = run({.workload = &workload, .first_copy = copy}).elapsed_s};
  }

  Known<Trace> trace(const WindowPlan& /*plan*/) override {
    return Unknown{"the host launches no kernels"};
  }

  EnqueueWindow prepare(const WindowPlan& plan) override {
    // Not zeros: untouched pages all map to one, which would evict nothing.
    if (plan.flush) flush_buffer_.resize(cold_cache_multiple * info_.cache_bytes, 1);
    return [this, plan] { finished_.push_back(run(plan)); };
  }

  std::vector<Timing> collect() override { return std::exchange(finished_, {}); }
  double now_s() const override { return stopwatch_.seconds(); }
  void rest(double seconds) override { sleep_for(seconds); }
  void start_telemetry() override {}
  Known<Telemetry> stop_telemetry() override { return Unknown{"the host has no telemetry"}; }

 private:
  Timing run(const WindowPlan& plan) {
    if (plan.calls > 0) plan.workload->set_up(nullptr);
    if (plan.flush) flush();
    launch_primers(plan, nullptr);

    const auto first_cycle = counter_.read();
    const double start_s = now_s();
    launch_calls(plan, nullptr);
    const double stop_s = now_s();
    const auto last_cycle = counter_.read();

    Timing timing{.start_s = start_s, .elapsed_s = stop_s - start_s};
    // Some hypervisors offer a counter that never counts.
    if (first_cycle && last_cycle > first_cycle) {
      timing.cycles = static_cast<double>(last_cycle.value_or(0) - *first_cycle);
    }
    return timing;
  }

  void flush() const {
    constexpr std::size_t line_bytes = 64;
    const volatile unsigned char* const bytes = flush_buffer_.data();
    for (std::size_t i = 0; i < flush_buffer_.size(); i += line_bytes) (void)bytes[i];
  }

  Stopwatch stopwatch_;
  CycleCounter counter_;
  DeviceInfo info_;
  std::vector<unsigned char> flush_buffer_;
  std::vector<Timing> finished_;
};

std::string explain(int error) {
  if (error == EACCES || error == EPERM) {
    return "perf_event_open is not permitted (see kernel.perf_event_paranoid)";
  }
  if (error == ENOENT || error == EOPNOTSUPP) return "this machine exposes no cycle counter";
  return "perf_event_open: " + std::generic_category().message(error);
}

}  // namespace

std::unique_ptr<Device> open_host_device() { return std::make_unique<HostDevice>(); }

CycleCounter::CycleCounter() {
  perf_event_attr event{};
  event.size = sizeof(event);
  event.type = PERF_TYPE_HARDWARE;
  event.config = PERF_COUNT_HW_CPU_CYCLES;
  event.exclude_kernel = 1;
  event.exclude_hv = 1;
  event.pinned = 1;  // a counter that takes turns with others would undercount; this one fails
  descriptor_ =
      static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
  if (descriptor_ < 0) {
    source_ = Unknown{explain(errno)};
  } else {
    source_ = std::string("perf_event_open");
  }
}

CycleCounter::~CycleCounter() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<std::uint64_t> CycleCounter::read() const {
  std::uint64_t cycles = 0;
  if (descriptor_ < 0 || ::read(descriptor_, &cycles, sizeof(cycles)) != sizeof(cycles)) {
    return std::nullopt;
  }
  return cycles;
}

}  // namespace perclock::internal
