#include "engine/calibration.hpp"

#include <utility>
#include <vector>

#include "stats/median.hpp"

namespace perclock::internal {

double measure_stamp_cost_s(Device& device, Launch launch) {
  // Each graph has a fixed cost of its own, which would be in every figure of the run.
  std::vector<EnqueueWindow> empty(32);
  for (EnqueueWindow& each : empty) each = device.prepare({.launch = launch, .calls = 0});
  for (int i = 0; i < 256; ++i) empty[i % empty.size()]();

  std::vector<double> lengths_s;
  for (const Timing& timing : device.collect()) lengths_s.push_back(timing.elapsed_s);
  // A mean, because a timer's step can be as long as the cost; trimmed, because a window that was
  // pre-empted says nothing about stamps.
  return trimmed_mean(std::move(lengths_s));
}

}  // namespace perclock::internal
