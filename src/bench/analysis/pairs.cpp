#include "bench/analysis/pairs.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "bench/analysis/comparison.hpp"

namespace perclock::internal {
namespace {

bool looks_like_a_size(const Factor& factor) {
  const std::size_t first = factor.value.find_first_not_of("([");
  return factor.key != workload_key && factor.key != "window" && first != std::string::npos &&
         std::isdigit(static_cast<unsigned char>(factor.value[first])) != 0;
}

std::optional<double> amount_of(const Description& work) {
  if (work.units) return work.units;
  if (work.flops) return work.flops;
  return work.bytes > 0U ? std::optional<double>(work.bytes) : std::nullopt;
}

bool changes_the_amount(const std::vector<const Row*>& rows, std::size_t axis) {
  std::map<std::string, std::optional<double>> by_other_factors;
  return std::ranges::any_of(rows, [&](const Row* row) {
    std::vector<Factor> others = row->planned->factors;
    others[axis].value.clear();
    const std::optional<double> amount = amount_of(row->its_case->description);
    return by_other_factors.try_emplace(terms_of(others), amount).first->second != amount;
  });
}

struct Axes {
  std::set<std::size_t> sizes;
  std::set<std::size_t> others;  // that vary
};

// Of one experiment's rows.
Axes axes_of(const std::vector<const Row*>& rows) {
  const std::vector<Factor>& first = rows[0]->planned->factors;
  Axes axes;
  std::vector<std::size_t> numeric;
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    const auto factor = [axis](const Row* row) { return row->planned->factors[axis]; };
    const auto is_the_first = [&](const Factor& each) { return each.value == first[axis].value; };
    if (std::ranges::all_of(rows, is_the_first, factor)) continue;
    if (std::ranges::all_of(rows, looks_like_a_size, factor)) {
      numeric.push_back(axis);
    } else {
      axes.others.insert(axis);
    }
  }
  const bool names_kernels = !axes.others.empty();
  const bool knows_amounts = std::ranges::all_of(
      rows, [](const Row* row) { return amount_of(row->its_case->description).has_value(); });
  for (const std::size_t axis : numeric) {
    const bool is_size = knows_amounts ? changes_the_amount(rows, axis) : names_kernels;
    (is_size ? axes.sizes : axes.others).insert(axis);
  }
  return axes;
}

Position position_of(const Row& row, const Axes& axes) {
  if (axes.sizes.empty()) return {row.experiment->size, row.planned->name};
  const std::vector<Factor>& factors = row.planned->factors;
  Position position;
  for (const std::size_t axis : axes.sizes) position.size.push_back(factors[axis]);
  std::vector<std::string> terms;
  for (const std::size_t axis : axes.others) {
    const Factor& factor = factors[axis];
    terms.push_back(factor.key == workload_key ? factor.value : terms_of({factor}));
  }
  position.series = joined(terms, ",");
  return position;
}

Known<Estimate> quotient(const Known<Estimate>& top, const Known<Estimate>& bottom) {
  if (!top || !bottom) return top ? bottom : top;
  const double value = top->value / bottom->value;
  if (!has_interval(*top) || !has_interval(*bottom)) return Estimate{value, 0, INFINITY};
  return widened({value}, std::hypot(relative_half_width(*top), relative_half_width(*bottom)));
}

Comparison through_the_baseline(const Comparison& ours, const Comparison& theirs, double margin) {
  Comparison c{.regime = ours.regime,
               .speedup = quotient(ours.speedup, theirs.speedup),
               .cycle_speedup = quotient(ours.cycle_speedup, theirs.cycle_speedup),
               .clock_ratio = quotient(ours.clock_ratio, theirs.clock_ratio),
               .loop_speedup = Unknown{"the two ran in different groups"}};
  const auto is_barred = [&](const Comparison& each) {
    return !each.speedup || each.sharing != ClockSharing::shared ||
           each.verdict != verdict_of(*each.speedup, margin);
  };
  if (!is_barred(ours) && !is_barred(theirs)) c.verdict = verdict_of(*c.speedup, margin);
  if (ours.verdict == Verdict::invalid || theirs.verdict == Verdict::invalid)
    c.verdict = Verdict::invalid;
  return c;
}

}  // namespace

std::vector<Position> positions_of(const Study& study, const std::vector<Row>& rows) {
  std::map<const Experiment*, std::vector<const Row*>> by_experiment;
  for (const Row& row : rows) by_experiment[row.experiment].push_back(&row);
  std::map<const Experiment*, Axes> axes;
  for (const auto& [experiment, its_rows] : by_experiment) {
    if (study.job == Job::sweep || study.job == Job::run) axes[experiment] = axes_of(its_rows);
  }
  std::vector<Position> positions;
  for (const Row& row : rows) positions.push_back(position_of(row, axes[row.experiment]));
  return positions;
}

std::vector<std::optional<Pair>> pairs_of(const Study& study, const std::vector<Row>& rows) {
  const std::vector<Position> positions = positions_of(study, rows);
  std::map<std::tuple<const Experiment*, Regime, std::string>, const Row*> first_of_size;
  std::vector<const Row*> baselines;
  std::set<const Experiment*> by_size;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    const std::tuple key(row.experiment, row.measurement->regime, terms_of(positions[i].size));
    baselines.push_back(first_of_size.try_emplace(key, &row).first->second);
    if (baselines[i] != &row && !positions[i].size.empty()) by_size.insert(row.experiment);
  }

  std::vector<std::optional<Pair>> pairs(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (!by_size.contains(row.experiment)) {
      if (row.comparison != nullptr)
        pairs[i] = {row.result->recording.cases[0].name, *row.comparison};
    } else if (baselines[i] != &row) {
      pairs[i] = pair_of(study, *baselines[i], row);
    }
  }
  return pairs;
}

std::optional<Pair> pair_of(const Study& study, const Row& baseline, const Row& candidate) {
  const std::string& name = baseline.its_case->name;
  const Regime regime = candidate.measurement->regime;
  if (baseline.experiment != candidate.experiment || baseline.measurement->regime != regime)
    return std::nullopt;
  for (const std::size_t group : {candidate.group, baseline.group}) {
    const Result& result = study.groups[group].result;
    const std::vector<Case>& cases = result.recording.cases;
    const auto index_of = [&](const std::string& wanted) -> std::size_t {
      return std::ranges::find(cases, wanted, &Case::name) - cases.begin();
    };
    const std::size_t theirs = index_of(name);
    const std::size_t ours = index_of(candidate.its_case->name);
    if (std::max(ours, theirs) == cases.size()) continue;
    return Pair{name, theirs == 0 ? *find_comparison(result, ours, regime)
                                  : compare_case(result.recording, ours, regime, theirs)};
  }
  const Recording& run = candidate.result->recording;
  if (baseline.comparison == nullptr || candidate.comparison == nullptr ||
      baseline.result->recording.cases[0].name != run.cases[0].name) {
    return std::nullopt;
  }
  Pair pair{name,
            through_the_baseline(*candidate.comparison, *baseline.comparison, run.settings.margin)};
  // Each launch leaves other gaps in a time, and only within a group are they made alike.
  if (candidate.its_case->launch != baseline.its_case->launch &&
      pair.comparison.verdict != Verdict::invalid) {
    pair.comparison.verdict = Verdict::unresolved;
  }
  return pair;
}

}  // namespace perclock::internal
