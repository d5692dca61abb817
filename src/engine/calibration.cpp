#include "engine/calibration.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace perclock::internal {

double measure_stamp_cost_s(Device& device, Launch launch) {
  constexpr int windows = 128;
  const EnqueueWindow enqueue_empty = device.prepare({.launch = launch, .calls = 0});
  for (int i = 0; i < windows; ++i) enqueue_empty();

  std::vector<double> lengths_s;
  for (const Timing& timing : device.collect()) lengths_s.push_back(timing.elapsed_s);
  // A mean, because a timer's step can be as long as the cost; trimmed, because a window that was
  // pre-empted says nothing about stamps.
  std::ranges::sort(lengths_s);
  const auto middle = std::span(lengths_s).subspan(windows / 8, windows * 3 / 4);
  return std::accumulate(middle.begin(), middle.end(), 0.0) / static_cast<double>(middle.size());
}

}  // namespace perclock::internal
