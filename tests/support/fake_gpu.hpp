#pragma once

#include <limits>
#include <random>
#include <vector>

#include "bench/device/device.hpp"
#include "support/fake_kernel.hpp"

namespace perclock::internal {

/// The defaults are an H100's.
struct Datasheet {
  const char* name = "Simulated H100";
  int compute_capability = 90;
  int sms = 132;
  int cache_mib = 50;
  double dram_bytes_per_s = 3.35e12;
  std::int64_t timer_step_ns = 0;  ///< 0 for an exact timer
};

inline Known<Workload*> no_heater() { return Unknown{"no heater"}; }

/// A card in virtual time, which runs FakeKernels. A subclass says what its clock does.
/// No figure from it is ever shown as measured.
class FakeGpu : public Device {
 public:
  static constexpr double stamp_cost_s = 1e-6;

  explicit FakeGpu(const Datasheet& card = {});

  const DeviceInfo& info() const override { return info_; }
  std::map<std::string, std::string> software() const override { return {}; }
  CallTimes run_once(Workload& workload, int copy) override;
  int try_capture(Workload& workload, std::optional<int> operations) override;
  std::optional<OtherWork> watch_idle(double /*seconds*/) override { return other_work; }
  Known<Trace> trace(const WindowPlan& plan) override;
  EnqueueWindow prepare(const WindowPlan& plan) override;
  std::vector<Timing> collect() override;
  double now_s() const override { return now_s_; }
  void rest(double seconds) override { idle(seconds); }
  void start_telemetry() override {}
  Known<Telemetry> stop_telemetry() override { return Unknown{"it has no NVML"}; }

  double host_s_per_call = 0;  ///< the time behind a blocking kernel for each call of a window
  double fails_at_s = std::numeric_limits<double>::infinity();
  double crowded_from_s = std::numeric_limits<double>::infinity();  ///< stamps then miss at times
  double host_slows_from_s = std::numeric_limits<double>::infinity();  ///< by half
  bool has_cupti = true;
  std::optional<OtherWork> other_work;
  int lone_flushes = 0;  ///< those in a window of no workload
  std::function<double()> cycles_of_a_new_graph = [] { return 0; };  ///< added to each of its calls

 protected:
  /// Advances the time by the calls, and returns their cycles.
  virtual double execute(const KernelModel& kernel, int calls) = 0;
  virtual void idle(double seconds) { now_s_ += seconds; }

  double now_s_ = 0;
  DeviceInfo info_;

 private:
  double host_s_of(const KernelModel& model) const;
  Timing run(const WindowPlan& plan, double extra_cycles = 0);
  void crowd_at_times(Timing& timing);
  Timing as_the_timer_reads(const Timing& exact);

  std::int64_t timer_step_ns_;
  std::minstd_rand jitter_{1};  // NOLINT(bugprone-random-generator-seed)
  int captures_ = 0;
  int windows_ = 0;
  std::vector<Timing> finished_;
};

}  // namespace perclock::internal
