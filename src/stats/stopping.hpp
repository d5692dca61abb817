#pragma once

#include "core/estimate.hpp"

namespace perclock::internal {

/// The miss rate at which intervals are computed so that they cover 95% of the time.
///
/// A run that stops when its interval is narrow stops most readily when its spread is small by
/// chance, which is also when the interval misses. Such a run computes a wider interval to pay
/// for that; tests/stats/stats_test.cpp checks the price over the whole range of noise.
inline double miss_rate(bool stops_on_precision) { return stops_on_precision ? 0.025 : 0.05; }

/// Whether a run without a budget may stop.
inline bool precise_enough(const Estimate& estimate, double margin) {
  return relative_half_width(estimate) < margin / 2;
}

/// The number of blocks at which to look again. Few looks keep their price low. The number is
/// even, as a balanced order needs.
inline int next_look(int blocks) { return (blocks * 3 / 2 + 1) / 2 * 2; }

}  // namespace perclock::internal
