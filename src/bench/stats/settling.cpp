#include "bench/stats/settling.hpp"

#include <cmath>

#include "bench/model/method.hpp"

namespace perclock::internal {

std::size_t windows_in_last(std::span<const Window> windows, double duration_s) {
  if (windows.empty()) return 0;
  const double from_s = end_s(windows.back().timing) - duration_s;
  std::size_t count = 1;
  for (; count < windows.size(); ++count) {
    const Timing& earlier = windows[windows.size() - count - 1].timing;
    if (earlier.start_s + earlier.elapsed_s / 2 < from_s) break;
  }
  return count;
}

double mean_clock_hz(std::span<const Window> windows) {
  double cycles = 0;
  double seconds = 0;
  for (const Window& window : windows) {
    cycles += window.timing.cycles.value_or(NAN);
    seconds += window.timing.elapsed_s;
  }
  return cycles / seconds;
}

std::optional<double> clock_movement(std::span<const Window> windows, std::size_t count) {
  const auto earlier = windows.first(windows.size() - count);
  const auto period = earlier.last(windows_in_last(earlier, power_period_s));
  if (period.empty() ||
      end_s(period.back().timing) - period.front().timing.start_s < power_period_s / 2) {
    return std::nullopt;
  }
  return std::abs(mean_clock_hz(windows.last(count)) / mean_clock_hz(period) - 1);
}

}  // namespace perclock::internal
