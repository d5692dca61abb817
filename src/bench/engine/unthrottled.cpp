#include "bench/engine/unthrottled.hpp"

#include <algorithm>
#include <span>

#include "bench/analysis/blocks.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/telemetry.hpp"
#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"
#include "bench/stats/order.hpp"
#include "bench/stats/settling.hpp"

namespace perclock::internal {
namespace {

constexpr double unthrottled_window_s = 4e-3;

// Three intervals of the energy counter give a power, its noise and its trend.
constexpr std::size_t power_intervals = 3;
constexpr double longest_power_turn_s = 1.0;
constexpr double first_power_look_s = 0.25;
constexpr double power_look_s = 0.05;

// A rising power is followed this many intervals ahead.
constexpr double intervals_ahead = 20;

constexpr double settling_s = 0.003;
constexpr double measured_s = 0.02;
constexpr int fewest_unthrottled_blocks = 8;
constexpr int most_unthrottled_blocks = 12;

}  // namespace

Unthrottled::Unthrottled(Session& session)
    : session_(session),
      series_(
          session.series_by_case(Regime::sustained, unthrottled_window_s, Predecessor::itself)) {}

bool Unthrottled::all_stay_below_the_limit() {
  for (std::size_t i = 0; i < series_.size(); ++i) {
    if (!stays_below_the_limit(i)) return false;
  }
  return true;
}

bool Unthrottled::stays_below_the_limit(std::size_t case_index) {
  const Device& device = session_.device();
  const double limit_w = *device.info().power_limit_w;
  session_.isolate(case_index);
  const double start_s = device.now_s();
  for (double look_s = first_power_look_s; device.now_s() < start_s + longest_power_turn_s;
       look_s = power_look_s) {
    session_.run_batch(series_[case_index], Phase::power, 0, look_s);
    const std::vector<TelemetrySample> samples = device.samples_since(start_s + sensor_lag_s);
    const std::vector<double> watts = counted_powers_w(samples);
    if (watts.empty()) continue;
    // Either sensor can read too low: the counter by a fault, and the reading as a second's mean.
    if (std::max(watts.back(), samples.back().power_w.value_or(0)) >
        unthrottled_power_share * limit_w) {
      return false;
    }
    if (watts.size() < power_intervals) continue;
    // A chip warms fastest at first, so a trend that reaches the limit may yet flatten.
    const std::size_t back = std::min(watts.size() - 1, power_intervals);
    const double rise_w =
        (watts.back() - watts[watts.size() - 1 - back]) / static_cast<double>(back);
    if (watts.back() + intervals_ahead * rise_w < limit_w) return true;
  }
  return false;
}

std::optional<Ending> Unthrottled::run() {
  Recording& recording = session_.recording();
  const std::size_t first = recording.windows.size();
  BalancedOrder order(series_.size(), recording.settings.seed);
  recording.unthrottled = true;
  for (int block = 0, look = fewest_unthrottled_blocks;; look = next_look(look)) {
    for (; block < look; ++block) {
      for (const std::size_t index : order.next_round()) {
        session_.isolate(index);
        session_.run_batch(series_[index], Phase::warmup, block, settling_s);
        session_.run_batch(series_[index], Phase::measured, block, measured_s);
      }
    }
    for (std::size_t i = 0; i < series_.size(); ++i) recording.unthrottled &= clock_is_flat(i);
    if (!recording.unthrottled) break;
    if (precision_reached(recording, Regime::sustained)) return Ending::precision;
    if (look >= most_unthrottled_blocks) return Ending::cap;
  }
  for (Window& window : std::span(recording.windows).subspan(first)) window.phase = Phase::pilot;
  return std::nullopt;
}

// By each block's median, since some cards dip for a millisecond or two at any power.
bool Unthrottled::clock_is_flat(std::size_t case_index) const {
  std::vector<double> clocks_hz;
  for (const BlockMean& block : blocks_of(session_.recording(), case_index, Regime::sustained)) {
    std::vector<double> each_hz;
    for (const Window& window : block.windows) each_hz.push_back(mean_clock_hz({&window, 1}));
    clocks_hz.push_back(median(each_hz));
  }
  const auto [least, most] = std::ranges::minmax(clocks_hz);
  return most / least - 1 <= settled_tolerance;
}

}  // namespace perclock::internal
