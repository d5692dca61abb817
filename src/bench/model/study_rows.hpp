#pragma once

// A study as flat lists, in the order in which result files and both APIs give them.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

/// One case in one regime of one group.
struct Row {
  std::size_t group = 0;
  const Result* result = nullptr;
  const Experiment* experiment = nullptr;
  const StudyCase* planned = nullptr;
  const Case* its_case = nullptr;
  const Measurement* measurement = nullptr;
  const Comparison* comparison = nullptr;  ///< null for the baseline
  bool repeats = false;                    ///< an earlier group measured this baseline too
};

std::vector<Row> rows_of(const Study& study);

/// Each case of an experiment once a regime, but for those that failed.
std::vector<Row> distinct_rows_of(const Study& study);

/// Whether its regime is the one whose answer leads in its group.
inline bool is_deciding(const Row& row) {
  const Regime last = row.result->recording.regimes.back().regime;
  return row.measurement->regime == deciding_regime(*row.result).value_or(last);
}

/// Every group's findings, the most severe first. One that recurs for a case is given once.
std::vector<Finding> findings_of(const Study& study);

}  // namespace perclock::internal
