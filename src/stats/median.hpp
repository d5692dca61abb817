#pragma once

#include <algorithm>
#include <vector>

namespace perclock::internal {

/// Always one of the values: of an even number, the upper middle one. There must be some.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace perclock::internal
