#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace perclock::internal {

/// Always one of the values: of an even number, the upper middle one. There must be some.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

/// The mean without the least and the greatest eighth, or at least one of each of three or more.
inline double trimmed_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const auto cut = std::max<std::ptrdiff_t>(std::ssize(values) / 8, values.size() > 2 ? 1 : 0);
  return std::accumulate(values.begin() + cut, values.end() - cut, 0.0) /
         static_cast<double>(std::ssize(values) - 2 * cut);
}

}  // namespace perclock::internal
