#include "bench/stats/interval.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <vector>

namespace perclock::internal {
namespace {

// More batches would narrow the t quantile by under 7%, and make them shorter and more correlated.
constexpr std::size_t max_batches = 20;

double mean(std::span<const double> series) {
  return std::accumulate(series.begin(), series.end(), 0.0) / static_cast<double>(series.size());
}

std::vector<double> logs_of(std::span<const double> series) {
  std::vector<double> logs;
  for (const double sample : series) logs.push_back(std::log(sample));
  return logs;
}

double t_quantile(double freedom, double alpha) {
  return boost::math::quantile(boost::math::students_t(freedom), 1 - alpha / 2);
}

Estimate batch_interval(std::span<const double> series, std::size_t most_batches, double alpha) {
  const double centre = mean(series);
  const std::size_t batches = std::min(series.size(), most_batches);
  if (batches < 2) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return {centre, -infinity, infinity};
  }

  // Batches can differ in size by one, so each is weighted by its size.
  double squares = 0;
  for (std::size_t batch = 0; batch < batches; ++batch) {
    const std::size_t first = batch * series.size() / batches;
    const std::size_t size = (batch + 1) * series.size() / batches - first;
    const double deviation = mean(series.subspan(first, size)) - centre;
    squares += static_cast<double>(size) * deviation * deviation;
  }
  const auto freedom = static_cast<double>(batches - 1);
  const double standard_error = std::sqrt(squares / freedom / static_cast<double>(series.size()));
  const double reach = standard_error * t_quantile(freedom, alpha);
  return {centre, centre - reach, centre + reach};
}

}  // namespace

double half_width(double deviation, std::size_t samples, double alpha) {
  const auto count = static_cast<double>(samples);
  return deviation / std::sqrt(count) * t_quantile(count - 1, alpha);
}

Estimate mean_interval(std::span<const double> series, double alpha) {
  return batch_interval(series, max_batches, alpha);
}

Estimate geometric_mean_interval(std::span<const double> series, double alpha) {
  return exp(mean_interval(logs_of(series), alpha));
}

Estimate geometric_mean_interval(std::span<const double> series, std::span<const double> weights,
                                 double alpha) {
  std::vector<double> weighted = logs_of(series);
  for (std::size_t i = 0; i < weighted.size(); ++i) weighted[i] *= weights[i];
  return exp(ratio_interval(weighted, weights, alpha));
}

double geometric_mean(std::span<const double> series, std::span<const double> weights) {
  const std::vector<double> logs = logs_of(series);
  return std::exp(std::inner_product(logs.begin(), logs.end(), weights.begin(), 0.0) /
                  std::accumulate(weights.begin(), weights.end(), 0.0));
}

Estimate interval_between_sources(std::span<const double> series, std::span<const double> weights,
                                  std::size_t sources, double alpha) {
  sources = std::min(sources, series.size());
  std::vector<double> weighted_logs(sources);
  std::vector<double> totals(sources);
  for (std::size_t i = 0; i < series.size(); ++i) {
    weighted_logs[i % sources] += weights[i] * std::log(series[i]);
    totals[i % sources] += weights[i];
  }
  return exp(ratio_interval(weighted_logs, totals, alpha));
}

Estimate level_interval(std::span<const double> series, double alpha) {
  const std::vector<double> logs = logs_of(series);
  const Estimate quarters = batch_interval(logs, 4, alpha);
  const std::size_t quarter = (logs.size() + 3) / 4;
  const double trend = mean(std::span(logs).last(quarter)) - mean(std::span(logs).first(quarter));
  // One of four varies twice as much as their mean.
  const double reach = 2 * (quarters.high - quarters.value) + 1.5 * std::abs(trend);
  return exp({quarters.value, quarters.value - reach, quarters.value + reach});
}

Estimate ratio_interval(std::span<const double> numerators, std::span<const double> denominators,
                        double alpha) {
  // The delta method: to first order, the ratio varies as the mean of these values does.
  const double scale = mean(denominators);
  const double ratio = mean(numerators) / scale;
  std::vector<double> linearised;
  for (std::size_t i = 0; i < numerators.size(); ++i) {
    linearised.push_back(ratio + (numerators[i] - ratio * denominators[i]) / scale);
  }
  return mean_interval(linearised, alpha);
}

}  // namespace perclock::internal
