#include "analysis/tuning.hpp"

#include <algorithm>
#include <utility>

#include "analysis/comparison.hpp"

namespace perclock::internal {
namespace {

// Energies are not paired, so their intervals must clear each other.
Verdict by_energy(const Row& ours, const Row& theirs, double margin) {
  const Known<Estimate>& a = ours.measurement->energy_j;
  const Known<Estimate>& b = theirs.measurement->energy_j;
  if (!a || !b) return Verdict::unresolved;
  return verdict_of({b->value / a->value, b->low / a->high, b->high / a->low}, margin);
}

}  // namespace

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
  const Verdict verdict = study.objective == Objective::energy
                              ? by_energy(best, rival, study.experiments.back().settings.margin)
                              : best.comparison->verdict;
  if (verdict != Verdict::slower) return Pick{best, rival, verdict};
  return Pick{rival, best, Verdict::faster, /*overturned=*/true};
}

}  // namespace perclock::internal
