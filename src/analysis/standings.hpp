#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/study_rows.hpp"

namespace perclock::internal {

/// A case against the baseline, in the regime that decides its group. All are logarithms of paired
/// ratios, per call, and above 0 for the faster. Nothing here compares two groups' own times.
struct Standing {
  Row row;
  double speed = 0;
  std::optional<double> cycles;  ///< the rest of `speed` is the clock's
  double half_width = 0;         ///< of the interval of `speed`
};

/// An experiment's cases that were measured, and that neither failed nor are void.
std::vector<Standing> standings_of(const Study& study, std::size_t experiment);

}  // namespace perclock::internal
