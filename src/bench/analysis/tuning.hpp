#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "bench/model/study_rows.hpp"

namespace perclock::internal {

/// A case against the baseline, in the regime that decides its group. All are logarithms of paired
/// ratios, per call, and above 0 for the faster. Nothing here compares two groups' own times.
struct Standing {
  Row row;
  double speed = 0;
  std::optional<double> cycles;  ///< the rest of `speed` is the clock's
  double half_width = 0;         ///< of the interval of `speed`
};

/// An experiment's cases that were measured, and that neither failed nor are invalid.
std::vector<Standing> standings_of(const Study& study, std::size_t experiment);

/// An experiment's cases by the tuning's objective, the best first. Screening always goes by time,
/// since only the sustained regime gives energy. Elsewhere a case without that figure is left out.
std::vector<Standing> ranking_of(const Study& study, std::size_t experiment);

/// The outcome of a tuning, from its fresh measurements.
struct Pick {
  Row best;
  std::optional<Row> rival;               ///< the first candidate or, if that won, the runner-up
  Verdict verdict = Verdict::unresolved;  ///< of the best against the rival, by the objective
  bool overturned = false;                ///< the rival had led until then
};

/// Empty until the winner has been confirmed.
std::optional<Pick> pick_of(const Study& study);

}  // namespace perclock::internal
