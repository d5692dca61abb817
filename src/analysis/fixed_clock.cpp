#include "analysis/fixed_clock.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/format.hpp"

namespace perclock::internal {
namespace {

int lockable_at_or_below(double clock_hz, const DeviceInfo& device) {
  // A GPU that is set to 1980 MHz can count 1979.
  const double limit_mhz = clock_hz / 1e6 * 1.002;
  constexpr int usual_step_mhz = 15;
  if (!device.lockable_clocks_mhz) {
    return static_cast<int>(limit_mhz / usual_step_mhz) * usual_step_mhz;
  }
  int best = 0;
  for (const int mhz : *device.lockable_clocks_mhz) {
    if (mhz <= limit_mhz) best = std::max(best, mhz);
  }
  return best;
}

}  // namespace

Known<FixedClock> advise_fixed_clock(const Recording& recording) {
  constexpr double never_ran = std::numeric_limits<double>::infinity();
  std::vector<double> held_hz(recording.cases.size(), never_ran);
  for (const Window& window : recording.windows) {
    if (window.regime != Regime::sustained || window.phase != Phase::measured) continue;
    const double clock_hz = window.timing.cycles.value_or(0) / window.timing.elapsed_s;
    held_hz[window.case_index] = std::min(held_hz[window.case_index], clock_hz);
  }
  if (held_hz.empty() || std::ranges::max(held_hz) == never_ran) {
    return Unknown{"it needs a sustained block of every case"};
  }

  const DeviceInfo& device = recording.environment.device;
  const int mhz = lockable_at_or_below(std::ranges::min(held_hz), device);
  if (mhz == 0) return Unknown{"the clock fell below the lowest that can be locked"};
  // Clocks belong to the board, which a MIG instance's UUID does not name.
  const std::string board = device.uuid->starts_with("GPU-") ? *device.uuid : *device.pci_bus_id;
  return FixedClock{mhz, formatted("sudo nvidia-smi -i {0} -lgc {1},{1}", board, mhz),
                    formatted("sudo nvidia-smi -i {} -rgc", board)};
}

}  // namespace perclock::internal
