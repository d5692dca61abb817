#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "support/fake_gpu.hpp"

namespace perclock::internal {

/// The defaults follow tests/fixtures/h100_from_idle.csv and h200_from_idle.csv, and take the
/// worse of the two. tests/support/simulated_gpu_test.cpp holds the model to those traces.
struct GpuModel {
  double top_clock_hz = 1650e6;  ///< also where a locked clock goes
  double hot_clock_hz = 1360e6;  ///< what a draw of 1 sustains
  double limit_w = 700;
  double idle_w = 120;
  double lag_s = 0.025;
  double cycle = 0.045;       ///< the amplitude of the power controller's cycle
  double heat_effect = 0.02;  ///< how much faster a cold chip runs
  double heat_lag_s = 2.5;
  double drift_per_s = 1e-4;  ///< the spread of a run's own linear drift
  double dips_per_s = 0;      ///< how often the clock falls by 18% for 2 ms, as one H100's did
  double nvml_clock_ratio = 1;
  int other_processes = 0;
  double power_average_s = 0.02;  ///< what a power reading is the mean of: 1 s on some cards
  double period_s = 1;            ///< of the cycle
  double controller_delay_s = 0;  ///< for which a new load may exceed the limit
  double cold_draw = 1;           ///< the share of its power that a load draws at first
  Datasheet card = {};
};

// Cards that we lack. SMs, L2, bandwidth, boost clock and power limit are from NVIDIA's datasheets
// and architecture whitepapers. Whatever has no source below is assumed to be as on Hopper.

/// The timer's step is as users of the card report it. The hot clock is assumed.
inline constexpr GpuModel a100_model{.top_clock_hz = 1410e6,
                                     .hot_clock_hz = 1275e6,
                                     .limit_w = 400,
                                     .idle_w = 60,
                                     .card = {"Simulated A100", 80, 108, 40, 2.039e12, 1024}};

/// The timer is assumed to be Ampere's, and the hot clock is assumed.
inline constexpr GpuModel rtx4090_model{
    .top_clock_hz = 2520e6,
    .hot_clock_hz = 2310e6,
    .limit_w = 450,
    .idle_w = 30,
    .power_average_s = 1,
    .card = {"Simulated GeForce RTX 4090", 89, 128, 72, 1.008e12, 1024}};

/// Both clocks are those that KVTop published for an NVFP4 GEMM, on zeros and on random operands.
inline constexpr GpuModel rtx5090_model{
    .top_clock_hz = 2670e6,
    .hot_clock_hz = 1830e6,
    .limit_w = 575,
    .idle_w = 30,
    .power_average_s = 1,
    .card = {"Simulated GeForce RTX 5090", 120, 170, 96, 1.792e12}};

/// A power-capped GPU: its clock answers to the recent power of what ran, late and in steps, cycles
/// once a second while it is capped, sinks as the chip warms, and wanders.
class SimulatedGpu final : public FakeGpu {
 public:
  explicit SimulatedGpu(std::uint64_t seed, GpuModel model = {});

  std::vector<TelemetrySample> samples_since(double time_s) const override;
  Known<Telemetry> stop_telemetry() override { return telemetry_; }

 private:
  static constexpr double tick_s = 0.01;

  /// A first-order autoregressive noise.
  struct Wander {
    double spread;
    double memory_s;
    double value = 0;
  };

  double execute(const KernelModel& kernel, int calls) override;
  void idle(double seconds) override;

  void advance(double seconds, double draw);
  void tick();
  double recent_power_w() const;
  double base_load(double draw) const;
  double capped_clock_hz() const;
  double gauss() { return normal_(random_); }

  GpuModel model_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  double period_s_;
  double phase_;
  double drift_per_s_;
  Wander fast_clock_noise_{0.002, 0.2};
  Wander slow_clock_noise_{0.0005, 5};
  Wander cycle_noise_{0.002, 0.1};

  double clock_hz_;
  double base_clock_hz_ = clock_hz_;  // what the power limit allows, before cycle, heat and noise
  double next_tick_s_ = tick_s;
  double dip_end_s_ = 0;
  long ticks_ = 0;
  double tick_draw_s_ = 0;  // draw × time since the last tick
  double recent_draw_ = 0;
  double older_draw_ = 0;
  double echo_ = 0;
  double heat_ = 0;
  double busy_s_ = 0;
  double energy_j_ = 0;
  double counter_j_ = 0;
  double reading_w_ = model_.idle_w;
  std::vector<double> energy_by_tick_j_{0};
  Telemetry telemetry_;
};

}  // namespace perclock::internal
