#include "support/simulated_gpu.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace perclock::internal {
namespace {

constexpr double clock_step_hz = 15e6;

}  // namespace

SimulatedGpu::SimulatedGpu(std::uint64_t seed, GpuModel model)
    : FakeGpu(model.card),
      model_(model),
      random_(seed),
      period_s_(model.period_s * (1 + 0.01 * gauss())),
      phase_(std::uniform_real_distribution()(random_)),
      drift_per_s_(model.drift_per_s * gauss()),
      clock_hz_(model.top_clock_hz) {
  telemetry_.interval_s = 2 * tick_s;
  info_.power_limit_w = model.limit_w;
  std::vector<int> clocks_mhz;
  for (int mhz = static_cast<int>(model.top_clock_hz / 1e6); mhz > 300; mhz -= 15)
    clocks_mhz.push_back(mhz);
  info_.lockable_clocks_mhz = clocks_mhz;
}

std::vector<TelemetrySample> SimulatedGpu::samples_since(double time_s) const {
  const std::vector<TelemetrySample>& all = telemetry_.samples;
  return {std::ranges::lower_bound(all, time_s, {}, &TelemetrySample::time_s), all.end()};
}

double SimulatedGpu::execute(const KernelModel& kernel, int calls) {
  double cycles_per_call = kernel.cycles * (1 + cycle_noise_.value + 0.001 * gauss());
  if (kernel.slow_share > 0 && std::bernoulli_distribution(kernel.slow_share)(random_))
    cycles_per_call *= 1.04;
  const double jitter = 1 + (clock_hz_ < model_.top_clock_hz ? 0.003 * gauss() : 0);
  if (model_.dips_per_s > 0) {
    const double window_s = calls * cycles_per_call / clock_hz_;
    if (std::uniform_real_distribution()(random_) < model_.dips_per_s * window_s) {
      dip_end_s_ = now_s_ + 2e-3;
    }
  }
  double cycles = 0;
  for (double left = calls; left > 1e-9;) {
    const bool dips = now_s_ < dip_end_s_ - 1e-12;
    const double clock_hz = clock_hz_ * jitter * (dips ? 0.82 : 1);
    const double call_s = std::max(cycles_per_call / clock_hz, kernel.memory_s);
    const double until_s = dips ? std::min(dip_end_s_, next_tick_s_) : next_tick_s_;
    const double step_s = std::min(left * call_s, until_s - now_s_);
    left -= step_s / call_s;
    cycles += step_s * clock_hz;
    advance(step_s, kernel.draw);
  }
  return cycles;
}

void SimulatedGpu::idle(double seconds) {
  while (seconds > 0) {
    const double step_s = std::min(seconds, next_tick_s_ - now_s_);
    seconds -= step_s;
    advance(step_s, 0);
  }
}

void SimulatedGpu::advance(double seconds, double draw) {
  if (draw > 0) busy_s_ += seconds;
  draw *= std::lerp(model_.cold_draw, 1.0, std::min(1.0, busy_s_ / 1.5));
  // Linear in the clock about its base, so that the cycle leaves the mean power at the limit.
  const double load = base_load(draw) * clock_hz_ / base_clock_hz_;
  energy_j_ += seconds * (model_.idle_w + load * (model_.limit_w - model_.idle_w));
  tick_draw_s_ += draw * seconds;
  now_s_ += seconds;
  if (now_s_ >= next_tick_s_ - 1e-12) tick();
}

void SimulatedGpu::tick() {
  const double draw = tick_draw_s_ / tick_s;
  tick_draw_s_ = 0;
  next_tick_s_ += tick_s;
  ++ticks_;
  energy_by_tick_j_.push_back(energy_j_);

  const auto relax = [](double& state, double target, double lag_s) {
    state += (target - state) * -std::expm1(-tick_s / lag_s);
  };
  relax(recent_draw_, draw, model_.lag_s);
  relax(older_draw_, draw, 0.4);
  // A rise in load rings on in the cycle, which starts several times as deep as it ends.
  relax(echo_, std::max(0.0, recent_draw_ - older_draw_), 1);
  relax(heat_, std::min(1.0, base_load(draw)), model_.heat_lag_s);
  for (Wander* const noise : {&fast_clock_noise_, &slow_clock_noise_, &cycle_noise_}) {
    const double kept = std::exp(-tick_s / noise->memory_s);
    noise->value = kept * noise->value + noise->spread * std::sqrt(1 - kept * kept) * gauss();
  }
  if (ticks_ % 2 == 1) return;

  const double felt_draw = std::max(1e-9, 0.9 * recent_draw_ + 0.1 * older_draw_);
  base_clock_hz_ = std::min(model_.top_clock_hz, model_.hot_clock_hz / std::cbrt(felt_draw));
  if (busy_s_ < model_.controller_delay_s) base_clock_hz_ = model_.top_clock_hz;
  clock_hz_ = base_clock_hz_ < model_.top_clock_hz ? capped_clock_hz() : base_clock_hz_;
  if (ticks_ % 10 == 0) {
    counter_j_ = energy_j_;
    reading_w_ = recent_power_w();
  }
  telemetry_.samples.push_back({.time_s = now_s_,
                                .sm_clock_hz = clock_hz_ * model_.nvml_clock_ratio,
                                .power_w = reading_w_,
                                .energy_j = counter_j_,
                                .other_processes = model_.other_processes});
}

double SimulatedGpu::recent_power_w() const {
  const long ticks = std::min(ticks_, std::lround(model_.power_average_s / tick_s));
  const double before_j = energy_by_tick_j_[static_cast<std::size_t>(ticks_ - ticks)];
  return (energy_j_ - before_j) / (static_cast<double>(ticks) * tick_s);
}

double SimulatedGpu::base_load(double draw) const {
  return draw * std::pow(base_clock_hz_ / model_.hot_clock_hz, 3);
}

double SimulatedGpu::capped_clock_hz() const {
  const double angle = 2 * std::numbers::pi * (now_s_ / period_s_ + phase_);
  const double cycle =
      model_.cycle * (1 + 6 * echo_) * (std::sin(angle) + 0.3 * std::cos(2 * angle));
  const double clock_hz =
      base_clock_hz_ * (1 + cycle) * (1 + model_.heat_effect * (1 - heat_)) *
      (1 + drift_per_s_ * now_s_ + fast_clock_noise_.value + slow_clock_noise_.value);
  return std::min(model_.top_clock_hz, std::round(clock_hz / clock_step_hz) * clock_step_hz);
}

}  // namespace perclock::internal
