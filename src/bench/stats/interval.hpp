#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "bench/model/estimate.hpp"

namespace perclock::internal {

/// How far the mean of two or more independent samples with this standard deviation can be off.
double half_width(double deviation, std::size_t samples, double alpha);

/// The mean of a non-empty series in time order, with an interval that misses with chance `alpha`.
/// A long series is first merged into a few runs of neighbours (batch means), which are close to
/// independent even where neighbouring samples are not.
Estimate mean_interval(std::span<const double> series, double alpha);

/// The same for the geometric mean of positive samples. Products and ratios of geometric means
/// are exact, so time = cycles / clock holds for the estimates as it does for each sample.
Estimate geometric_mean_interval(std::span<const double> series, double alpha);

/// The same with a positive weight for each sample. Equal weights keep those ratios exact too.
double geometric_mean(std::span<const double> series, std::span<const double> weights);
Estimate geometric_mean_interval(std::span<const double> series, std::span<const double> weights,
                                 double alpha);

/// The same for samples that take turns among `sources`, each of which has an error of its own.
/// Every run of neighbours then holds all of those errors, so the batches here are whole sources.
Estimate interval_between_sources(std::span<const double> series, std::span<const double> weights,
                                  std::size_t sources, double alpha);

/// The geometric mean of a level that wanders, such as a time at an unlocked clock. Drift and heat
/// move a whole run together, so more samples do not pin the level down. The interval is that of a
/// single quarter of the run, widened by its drift: the distance from the first quarter to the
/// last, and half as much again for what came before the run.
Estimate level_interval(std::span<const double> series, double alpha);

/// mean(numerators) / mean(denominators), for paired samples.
Estimate ratio_interval(std::span<const double> numerators, std::span<const double> denominators,
                        double alpha);

/// Always one of the values: of an even number, the upper middle one, or else the lower. There must
/// be some.
inline double median(std::vector<double> values, bool upper = true) {
  std::ranges::sort(values);
  return values.at((values.size() - (upper ? 0 : 1)) / 2);
}

/// The mean without the least and the greatest eighth, or at least one of each of three or more.
inline double trimmed_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const auto cut = std::max<std::ptrdiff_t>(std::ssize(values) / 8, values.size() > 2 ? 1 : 0);
  return std::accumulate(values.begin() + cut, values.end() - cut, 0.0) /
         static_cast<double>(std::ssize(values) - 2 * cut);
}

/// The miss rate at which intervals are computed so that they cover 95% of the time.
///
/// A run that stops when its interval is narrow tends to stop when its spread is small by chance,
/// which is also when the interval misses. Such a run widens its interval to correct for this
/// optional stopping. tests/bench/stats/stats_test.cpp checks the coverage at all noise levels.
inline double miss_rate(bool stops_on_precision) { return stops_on_precision ? 0.025 : 0.05; }

/// Whether a run without a budget may stop.
inline bool precise_enough(const Estimate& estimate, double margin) {
  return relative_half_width(estimate) < margin / 2;
}

/// The number of blocks at which to test the stopping rule again. Few tests keep the correction
/// small. The number is even, as a balanced order needs.
inline int next_look(int blocks) { return (blocks * 3 / 2 + 1) / 2 * 2; }

}  // namespace perclock::internal
