#include "analysis/standings.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/comparison.hpp"
#include "core/lookup.hpp"

namespace perclock::internal {

std::vector<Standing> standings_of(const Study& study, std::size_t experiment) {
  std::vector<Standing> standings;
  Standing base;
  for (const Row& row : rows_of(study)) {
    if (row.experiment != &study.experiments[experiment] ||
        row.measurement->regime != deciding_regime(*row.result) ||
        !can_win(row.result->recording, row.measurement->case_index)) {
      continue;
    }
    if (row.comparison == nullptr) {
      // If a baseline fails late, its successor already has a standing, on which the rest build.
      const auto known = std::ranges::find(standings, row.planned,
                                           [](const Standing& each) { return each.row.planned; });
      if (known == standings.end()) standings = {{.row = row, .cycles = 0}};
      base = standings.size() == 1 ? standings.front() : *known;
      continue;
    }
    const Comparison& c = *row.comparison;
    if (c.verdict == Verdict::invalid) continue;
    Standing& each = standings.emplace_back(Standing{
        .row = row,
        .speed = base.speed + std::log(c.speedup->value),
        .half_width = base.half_width +
                      (has_interval(*c.speedup) ? relative_half_width(*c.speedup) : INFINITY)});
    if (base.cycles && c.cycle_speedup && counts_a_true_clock(row.result->recording)) {
      each.cycles = *base.cycles + std::log(c.cycle_speedup->value);
    }
  }
  for (const Failure& failure : study.failures) {
    if (failure.experiment != experiment) continue;
    std::erase_if(standings,
                  [&](const Standing& each) { return each.row.planned->name == failure.name; });
  }
  return standings;
}

}  // namespace perclock::internal
