#include "bench/analysis/effects.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "bench/analysis/comparison.hpp"
#include "bench/analysis/tuning.hpp"
#include "bench/model/method.hpp"

namespace perclock::internal {
namespace {

using Amount = std::optional<double> (*)(const Description&);

// Turns speeds per call into speeds per amount of work, if all give one and they differ in it.
bool divide_by_work(std::vector<Standing>& standings) {
  for (const Amount amount : std::initializer_list<Amount>{
           [](const Description& work) { return work.units; },
           [](const Description& work) { return work.flops; },
           [](const Description& work) {
             return work.bytes > 0U ? std::optional<double>(work.bytes) : std::nullopt;
           }}) {
    std::set<std::optional<double>> amounts;
    for (const Standing& each : standings) amounts.insert(amount(each.row.its_case->description));
    if (amounts.contains(std::nullopt)) continue;
    for (Standing& each : standings) {
      const double work = std::log(amount(each.row.its_case->description).value_or(1));
      each.speed += work;
      if (each.cycles) *each.cycles += work;
    }
    return amounts.size() > 1;
  }
  return false;
}

using Context = std::vector<std::string>;  // the values of the other factors

Context context_of(const Standing& standing, std::size_t axis) {
  Context context;
  for (const Factor& factor : standing.row.planned->factors) context.push_back(factor.value);
  context.at(axis).clear();
  return context;
}

struct Level {
  std::string value;
  double speed = 0;
  double cycles = 0;
  double half_width = 0;
};

// Cases of one group share the baseline's noise, while groups are independent.
Level mean_of(const std::string& value, const std::vector<Standing>& members) {
  const auto count = static_cast<double>(members.size());
  Level level{value};
  std::map<std::size_t, double> half_widths;
  for (const Standing& each : members) {
    level.speed += each.speed / count;
    level.cycles += each.cycles.value_or(NAN) / count;
    half_widths[each.row.group] += each.half_width / count;
  }
  for (const auto& [group, part] : half_widths)
    level.half_width = std::hypot(level.half_width, part);
  return level;
}

// Where cases are missing, another factor's effect would leak in. So only the contexts that have
// the most values count, and of them only those that have the same ones.
std::vector<Level> levels_of(const std::vector<Standing>& standings, std::size_t axis) {
  std::map<Context, std::set<std::string>> values_in;
  for (const Standing& each : standings) {
    values_in[context_of(each, axis)].insert(each.row.planned->factors[axis].value);
  }
  const std::set<std::string> fullest =
      std::ranges::max_element(values_in, {}, [](const auto& each) {
        return each.second.size();
      })->second;
  std::erase_if(values_in, [&](const auto& each) { return each.second != fullest; });

  std::map<std::string, std::vector<Standing>> by_value;
  for (const Standing& each : standings) {
    if (!values_in.contains(context_of(each, axis))) continue;
    by_value[each.row.planned->factors[axis].value].push_back(each);
  }
  std::vector<Level> levels;
  for (const auto& [value, members] : by_value) levels.push_back(mean_of(value, members));
  return levels;
}

double at_least(const Level& level) { return level.speed - level.half_width; }
double at_most(const Level& level) { return level.speed + level.half_width; }

// The worst and the best. A noisy value must not hide a clear gap between two others.
std::pair<Level, Level> extremes_of(const std::vector<Level>& levels, double margin) {
  const Level worst = std::ranges::min(levels, {}, at_most);
  const Level best = std::ranges::max(levels, {}, at_least);
  if (at_least(best) - at_most(worst) > std::log1p(margin)) return {worst, best};
  const auto [least, most] = std::ranges::minmax(levels, {}, &Level::speed);
  return {least, most};
}

double widest_gap(const std::vector<Level>& levels) {
  const auto top = std::ranges::max_element(levels, {}, at_most);
  const auto bottom = std::ranges::min_element(levels, {}, at_least);
  double gap = 0;
  for (const Level& each : levels) {
    if (&each != &*top) gap = std::max(gap, at_most(*top) - at_least(each));
    if (&each != &*bottom) gap = std::max(gap, at_most(each) - at_least(*bottom));
  }
  return gap;
}

// Whatever prevents a verdict on one pair prevents it here. In the interleaved regime, a gap counts
// only if cycles show it too.
Verdict judge(const Effect& effect, double half_width, const std::vector<Standing>& standings,
              double margin) {
  const auto around = [&](double x) {
    return verdict_of({x, x / std::exp(half_width), x * std::exp(half_width)}, margin);
  };
  const Verdict by_time = around(effect.speedup);
  for (const Standing& each : standings) {
    const Comparison* const c = each.row.comparison;
    const Measurement& m = *each.row.measurement;
    if (m.blocks < min_blocks || m.regime != standings[0].row.measurement->regime) {
      return Verdict::unresolved;
    }
    if (c == nullptr) continue;
    if (c->sharing == ClockSharing::shared) {
      if (c->verdict != verdict_of(*c->speedup, margin)) return Verdict::unresolved;
      continue;
    }
    if (c->sharing == ClockSharing::calls_too_long ||
        around(effect.cycle_speedup.value_or(1)) != by_time) {
      return Verdict::unresolved;
    }
  }
  return by_time;
}

Effect effect_of(const std::vector<Level>& levels, const std::vector<Standing>& standings) {
  const double margin = standings[0].row.experiment->settings.margin;
  const auto [worst, best] = extremes_of(levels, margin);
  Effect effect{
      .best = best.value, .worst = worst.value, .speedup = std::exp(best.speed - worst.speed)};
  if (!std::isnan(best.cycles - worst.cycles))
    effect.cycle_speedup = std::exp(best.cycles - worst.cycles);
  effect.verdict = judge(effect, best.half_width + worst.half_width, standings, margin);
  if (effect.verdict == Verdict::same && widest_gap(levels) > std::log1p(margin)) {
    effect.verdict = Verdict::unresolved;
  }
  return effect;
}

}  // namespace

std::optional<Effect> spread_in(const Study& study, std::size_t experiment) {
  std::vector<Standing> standings = standings_of(study, experiment);
  if (standings.size() < 2) return std::nullopt;
  const bool per_work = divide_by_work(standings);
  std::vector<Level> cases;
  for (const Standing& each : standings) cases.push_back(mean_of(each.row.planned->name, {each}));
  Effect spread = effect_of(cases, standings);
  spread.per_work = per_work;
  return spread.verdict == Verdict::faster ? std::optional(spread) : std::nullopt;
}

std::vector<Effect> effects_in(const Study& study, std::size_t experiment) {
  std::vector<Standing> standings = standings_of(study, experiment);
  if (standings.size() < 2) return {};
  const bool per_work = divide_by_work(standings);
  const std::vector<Factor>& factors = standings.front().row.planned->factors;

  std::vector<Effect> effects;
  for (std::size_t axis = 0; axis < factors.size(); ++axis) {
    const std::vector<Level> levels = levels_of(standings, axis);
    if (levels.size() < 2) continue;
    Effect& effect = effects.emplace_back(effect_of(levels, standings));
    effect.key = factors[axis].key;
    effect.per_work = per_work;
  }
  std::ranges::sort(effects, std::greater(), [](const Effect& each) {
    return std::pair(each.verdict == Verdict::faster, each.speedup);
  });
  return effects;
}

}  // namespace perclock::internal
