#pragma once

// Which case of a study is set against which. A case is compared with one of its own size.

#include <optional>
#include <string>
#include <vector>

#include "bench/model/study_rows.hpp"

namespace perclock::internal {

/// A row as a point on a line: the factors that set its amount of work, and the rest of its name.
struct Position {
  std::vector<Factor> size;
  std::string series;
};

/// For each of distinct_rows_of(). A key is a size if its values are numbers or shapes, and change
/// the amount of work. Where no amount is known, such a key is one beside a key that names kernels.
std::vector<Position> positions_of(const Study& study, const std::vector<Row>& rows);

struct Pair {
  std::string baseline;
  Comparison comparison;  ///< its indices mean nothing outside the group that it came from
};

/// For each of distinct_rows_of(): against the first case of its size. In an experiment where no
/// two cases have one size, against its baseline.
std::vector<std::optional<Pair>> pairs_of(const Study& study, const std::vector<Row>& rows);

/// Block by block if the two ran in one group, and else through the baseline of their groups.
/// Empty if there is neither. They must be two cases.
std::optional<Pair> pair_of(const Study& study, const Row& baseline, const Row& candidate);

}  // namespace perclock::internal
