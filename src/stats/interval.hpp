#pragma once

#include <cstddef>
#include <span>

#include "core/estimate.hpp"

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

/// The geometric mean of a level that wanders, such as a time at an unlocked clock. Drift and heat
/// move a whole run together, so more samples do not pin the level down. The interval is that of a
/// single quarter of the run, widened by the distance from the first quarter to the last.
Estimate level_interval(std::span<const double> series, double alpha);

/// mean(numerators) / mean(denominators), for paired samples.
Estimate ratio_interval(std::span<const double> numerators, std::span<const double> denominators,
                        double alpha);

}  // namespace perclock::internal
