#include "bench/analysis/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "bench/analysis/comparison.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {
namespace {

// Energies are not paired, so their intervals must not overlap.
Verdict by_energy(const Row& ours, const Row& theirs, double margin) {
  const Known<Estimate>& a = ours.measurement->energy_j;
  const Known<Estimate>& b = theirs.measurement->energy_j;
  if (!a || !b) return Verdict::unresolved;
  return verdict_of({b->value / a->value, b->low / a->high, b->high / a->low}, margin);
}

}  // namespace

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

std::vector<Standing> ranking_of(const Study& study, std::size_t experiment) {
  std::vector<Standing> ranking = standings_of(study, experiment);
  const bool energy = study.objective == Objective::energy && experiment != screening;
  if (energy)
    std::erase_if(ranking, [](const Standing& each) { return !each.row.measurement->energy_j; });
  std::ranges::sort(ranking, {}, [&](const Standing& each) {
    return energy ? each.row.measurement->energy_j->value : -each.speed;
  });
  return ranking;
}

std::optional<Pick> pick_of(const Study& study) {
  if (study.stop || study.experiments.empty() || study.experiments.back().name != confirming_name ||
      study.job != Job::tune) {
    return std::nullopt;
  }
  const std::vector<Standing> fresh = standings_of(study, study.experiments.size() - 1);
  if (fresh.empty()) return std::nullopt;
  if (fresh.size() == 1) return Pick{.best = fresh[0].row};

  Row best = fresh[1].row;
  Row rival = fresh[0].row;
  const bool energy = study.objective == Objective::energy;
  const Verdict verdict = energy ? by_energy(best, rival, study.experiments.back().settings.margin)
                                 : best.comparison->verdict;
  if (verdict == Verdict::slower) return Pick{rival, best, Verdict::faster, /*overturned=*/true};

  // The user's current choice wins unless another is better.
  const Known<Estimate>& ours = best.measurement->energy_j;
  const Known<Estimate>& theirs = rival.measurement->energy_j;
  const bool behind = energy ? ours && theirs && ours->value > theirs->value : fresh[1].speed < 0;
  if ((verdict == Verdict::same || behind) &&
      rival.planned->name == study.experiments[screening].cases[0].name) {
    std::swap(best, rival);
  }
  return Pick{best, rival, verdict};
}

}  // namespace perclock::internal
