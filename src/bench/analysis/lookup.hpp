#pragma once

// Finds the measurement or the comparison that a program asks for. Both throw InputError.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "bench/analysis/pairs.hpp"

namespace perclock::internal {

/// What is left out must have only one choice. In a tuning, a name stands for the case in the last
/// stage that measured it.
struct Query {
  std::string name;  ///< a case's, or with `factors` the value of another of its factors
  std::optional<Regime> regime;  ///< by default the deciding one
  std::vector<Factor> factors;
};

/// An index into distinct_rows_of().
std::size_t look_up_measurement(const Study& study, const Query& query);

/// With the candidate's row. `against` names another baseline than that of pairs_of().
std::pair<Row, Pair> look_up_comparison(const Study& study, const Query& query,
                                        const std::optional<std::string>& against = {});

}  // namespace perclock::internal
