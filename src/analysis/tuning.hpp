#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "analysis/standings.hpp"

namespace perclock::internal {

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
