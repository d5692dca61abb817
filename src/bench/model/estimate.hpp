#pragma once

#include <algorithm>
#include <cmath>

#include "perclock/types.hpp"

namespace perclock::internal {

inline bool has_interval(const Estimate& x) {
  return std::isfinite(x.low) && std::isfinite(x.high);
}

inline Estimate exp(const Estimate& x) {
  return {std::exp(x.value), std::exp(x.low), std::exp(x.high)};
}

/// For a positive numerator and a positive estimate.
inline Estimate operator/(double numerator, const Estimate& x) {
  return {numerator / x.value, numerator / x.high, numerator / x.low};
}

/// How far a positive estimate's interval reaches on its longer side, relative to its value.
inline double relative_half_width(const Estimate& x) {
  return std::max(std::log(x.value / x.low), std::log(x.high / x.value));
}

/// A positive estimate with that relative half-width.
inline Estimate widened(const Estimate& x, double reach) {
  return {x.value, x.value / std::exp(reach), x.value * std::exp(reach)};
}

inline bool holds(const Estimate& x, double value) { return x.low <= value && value <= x.high; }

}  // namespace perclock::internal
