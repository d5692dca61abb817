#include "engine/calibration.hpp"

#include <utility>
#include <vector>

#include "stats/median.hpp"

namespace perclock::internal {

double measure_stamp_cost_s(Device& device, Launch launch) {
  constexpr int windows = 128;
  const EnqueueWindow enqueue_empty = device.prepare({.launch = launch, .calls = 0});
  for (int i = 0; i < windows; ++i) enqueue_empty();

  std::vector<double> lengths_s;
  for (const Timing& timing : device.collect()) lengths_s.push_back(timing.elapsed_s);
  // A mean, because a timer's step can be as long as the cost; trimmed, because a window that was
  // pre-empted says nothing about stamps.
  return trimmed_mean(std::move(lengths_s));
}

}  // namespace perclock::internal
