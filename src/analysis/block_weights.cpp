#include "analysis/block_weights.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "stats/median.hpp"
#include "stats/settling.hpp"

namespace perclock::internal {
namespace {

using Jump = double (*)(const std::vector<BlockMean>& blocks, std::size_t index);

// Within a block, or on entering it.
double clock_jump(const std::vector<BlockMean>& blocks, std::size_t index) {
  const auto step = [](const Window& from, const Window& to) {
    return std::abs(std::log(mean_clock_hz({&to, 1}) / mean_clock_hz({&from, 1})));
  };
  const std::vector<Window>& windows = blocks[index].windows;
  const Window& before = index > 0 ? blocks[index - 1].windows.back() : windows.front();
  return std::max(step(windows.front(), windows.back()), step(before, windows.front()));
}

double cycle_jump(const std::vector<BlockMean>& blocks, std::size_t index) {
  const auto per_call = [](const Window& each) {
    return std::max(1.0, each.timing.cycles.value_or(0)) / each.calls;
  };
  const auto [least, most] = std::ranges::minmax(blocks[index].windows, {}, per_call);
  return std::log(per_call(most) / per_call(least));
}

std::vector<double> weights_by(Jump jump, double least_scale, const std::vector<BlockMean>& base,
                               const std::vector<BlockMean>& other) {
  std::vector<double> jumps(std::min(base.size(), other.size()));
  for (std::size_t i = 0; i < jumps.size(); ++i) jumps[i] = std::max(jump(base, i), jump(other, i));
  // Where most blocks hold a jump, the few that do not must not decide alone.
  const double scale = std::max(least_scale, jumps.empty() ? 0 : 2 * median(jumps));
  std::vector<double> weights = std::move(jumps);
  for (double& each : weights) each = 1 / (1 + (each / scale) * (each / scale));
  return weights;
}

}  // namespace

std::vector<double> weights_by_clock(const std::vector<BlockMean>& base,
                                     const std::vector<BlockMean>& other) {
  constexpr double usual_clock_step = 0.02;
  return weights_by(clock_jump, usual_clock_step, base, other);
}

std::vector<double> weights_by_clock_and_cycles(const std::vector<BlockMean>& base,
                                                const std::vector<BlockMean>& other) {
  constexpr double negligible_jump = 1e-4;
  std::vector<double> weights = weights_by(cycle_jump, negligible_jump, base, other);
  std::ranges::transform(weights, weights_by_clock(base, other), weights.begin(),
                         std::multiplies());
  return weights;
}

}  // namespace perclock::internal
