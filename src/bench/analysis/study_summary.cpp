#include "bench/analysis/study_summary.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "bench/analysis/effects.hpp"
#include "bench/analysis/size_summary.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/analysis/tuning.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

using Sentences = std::vector<std::string>;

std::string gap_of(const Effect& effect) {
  return formatted("{} is {} than {}", in_quotes(effect.best), speed_gap(effect.speedup),
                   in_quotes(effect.worst));
}

std::string cause_of(const Effect& effect) {
  if (!effect.cycle_speedup)
    return "Whether through cycles or the clock is unknown: that needs a GPU.";
  const double cycles = *effect.cycle_speedup;
  const double clock_share = 1 - std::log(cycles) / std::log(effect.speedup);
  const char* way = "both cycles and the clock";
  if (clock_share > 0.8) way = "the clock";
  if (clock_share < 0.2) way = "cycles";
  return formatted("It acts through {}: {} needs {} cycles, and holds a {} clock.", way,
                   in_quotes(effect.best), ratio_gap(1 / cycles, "more", "fewer"),
                   ratio_gap(effect.speedup / cycles, "higher", "lower"));
}

Sentences describe_effects(const std::vector<Effect>& effects) {
  const Effect& first = effects.front();
  Sentences sentences;
  if (first.verdict == Verdict::faster) {
    sentences = {formatted("The factor {} matters{}: {}{}{}.", in_quotes(first.key),
                           effects.size() > 1 ? " most" : "", gap_of(first),
                           first.per_work ? " for the same work" : "",
                           effects.size() > 1 ? ", on average" : ""),
                 cause_of(first)};
  }
  for (const Effect& each : effects) {
    if (each.verdict == Verdict::same) {
      sentences.push_back(
          formatted("The factor {} makes no difference beyond the margin.", in_quotes(each.key)));
    } else if (each.verdict != Verdict::faster) {
      sentences.push_back(formatted("The factor {} shows no clear effect: {}, which is unresolved.",
                                    in_quotes(each.key), gap_of(each)));
    } else if (&each != &first) {
      sentences.push_back(
          formatted("The factor {} matters less: {}.", in_quotes(each.key), gap_of(each)));
    }
  }
  return sentences;
}

// Averages hide factors that help some cases and harm others.
void add_spread(const Effect& spread, const std::vector<Effect>& effects, Sentences& sentences) {
  double explained = 1;
  for (const Effect& each : effects) explained *= each.speedup;
  const char* const work = spread.per_work ? " for the same work" : "";
  if (std::log(spread.speedup) > 2 * std::log(explained)) {
    sentences.insert(sentences.begin(),
                     formatted("The factors interact, so their averages say little: {}{}.",
                               gap_of(spread), work));
  } else {
    sentences.push_back(formatted("Of all cases, {}{}.", gap_of(spread), work));
  }
}

// Whether one of a case's figures is surely a quarter more than the other.
bool is_far_above(const Known<Estimate>& x, const Known<Estimate>& y) {
  return x && y && has_interval(*x) && has_interval(*y) && x->low > 1.25 * y->high;
}

// Pairing cancels a change of the device, but not one of the baseline alone. A moving clock widens
// the intervals of times, so cycles are asked too.
std::optional<std::string> baseline_drift(const Study& study, const Row& baseline) {
  std::vector<const Measurement*> repeats;
  for (const Row& row : rows_of(study)) {
    const Measurement& m = *row.measurement;
    if (row.planned == baseline.planned && m.regime == baseline.measurement->regime && m.time_s) {
      repeats.push_back(&m);
    }
  }
  if (repeats.empty()) return std::nullopt;
  const auto [least, most] =
      std::ranges::minmax(repeats, {}, [](const Measurement* m) { return m->time_s->value; });
  if (!is_far_above(most->time_s, least->time_s) && !is_far_above(most->cycles, least->cycles)) {
    return std::nullopt;
  }
  return formatted(
      "The baseline took {} in one group and {} in another. Unless all cases changed alike, "
      "speedups from different groups do not compare.",
      format_si(least->time_s->value, "s"), format_si(most->time_s->value, "s"));
}

Sentences summarise_experiment(const Study& study, std::size_t index) {
  const Experiment& experiment = study.experiments[index];
  const std::vector<Effect> effects = effects_in(study, index);
  const std::vector<Standing> standings = standings_of(study, index);
  if (standings.empty()) return {};
  Sentences by_size = summarise_sizes(study, &experiment);
  if (!by_size.empty() && (effects.empty() || !effects[0].per_work)) return by_size;
  // Two workloads are a plain comparison, and one is a measurement.
  const bool is_pair =
      experiment.cases.size() == 2 && experiment.cases[0].factors.at(0).key == workload_key;
  Sentences sentences = effects.empty() || is_pair ? describe_run(*standings.back().row.result)
                                                   : describe_effects(effects);
  sentences.insert(sentences.begin(), by_size.begin(), by_size.end());
  if (!effects.empty() && !is_pair && effects[0].verdict == Verdict::faster) {
    if (const auto caveat = placement_caveat(*standings[0].row.result, *standings[0].row.its_case,
                                             *standings.back().row.its_case)) {
      sentences.push_back(*caveat);
    }
  }
  if (const auto spread = effects.size() > 1 ? spread_in(study, index) : std::nullopt) {
    add_spread(*spread, effects, sentences);
  }
  if (const auto drift = baseline_drift(study, standings[0].row)) sentences.push_back(*drift);
  return sentences;
}

Sentences summarise_over_sizes(const Study& study) {
  Sentences sentences = summarise_sizes(study, nullptr);
  if (!sentences.empty()) return sentences;
  std::vector<Row> rows = distinct_rows_of(study);
  std::erase_if(rows, [](const Row& row) { return !is_deciding(row) || !row.measurement->time_s; });
  if (rows.empty()) return {};
  const auto time_at = [](const Row& row) {
    return format_si(row.measurement->time_s->value, "s") + " at " + row.experiment->name;
  };
  return {formatted("{} takes {}{}.", in_quotes(rows[0].its_case->name), time_at(rows[0]),
                    rows.size() > 1 ? ", and " + time_at(rows.back()) : "")};
}

std::string against_rival(const Study& study, const Pick& pick, const Row& rival) {
  const Measurement& ours = *pick.best.measurement;
  const Measurement& theirs = *rival.measurement;
  const bool is_first = rival.planned->name == study.experiments[screening].cases[0].name;
  const std::string whom =
      formatted("{}{}", is_first ? "the first candidate, " : "", in_quotes(rival.its_case->name));
  const char* doubt =
      pick.verdict == Verdict::same ? " That is within the margin." : " That is unresolved.";
  if (pick.verdict == Verdict::faster) doubt = "";
  if (study.objective == Objective::energy && ours.energy_j && theirs.energy_j) {
    return formatted("Measured afresh, it takes {} energy than {}.{}",
                     ratio_gap(ours.energy_j->value / theirs.energy_j->value, "more", "less"), whom,
                     doubt);
  }
  const Estimate speedup =
      rival.comparison != nullptr ? 1 / *rival.comparison->speedup : *pick.best.comparison->speedup;
  return formatted("Measured afresh {}, it is {} than {} ({}).{}", when(ours.regime),
                   speed_gap(speedup.value), whom, gap_interval(speedup), doubt);
}

Sentences summarise_tuning(const Study& study) {
  const std::optional<Pick> pick = pick_of(study);
  if (!pick) {
    if (study.stop || standings_of(study, screening).empty()) return {};
    return {study.objective == Objective::energy
                ? "There is no pick: the finalists' energy could not be measured."
                : "There is no pick: the finalists failed when they were measured again."};
  }
  const Measurement& m = *pick->best.measurement;
  const bool energy = study.objective == Objective::energy && m.energy_j;
  const std::string throughput = format_throughput(m);
  Sentences sentences{
      formatted("Of {} candidates, the pick is {}: {} a call{}.",
                study.experiments[screening].cases.size(), in_quotes(pick->best.its_case->name),
                energy ? format_si(m.energy_j->value, "J", 3) : format_si(m.time_s->value, "s"),
                throughput.empty() ? "" : ", " + throughput)};
  if (pick->rival) sentences.push_back(against_rival(study, *pick, *pick->rival));
  if (pick->overturned)
    sentences.emplace_back(
        "Until then the other had led, so the two are close, or the device is noisy.");
  const Description& work = pick->best.its_case->description;
  if (std::ranges::any_of(standings_of(study, screening), [&](const Standing& each) {
        const Description& other = each.row.its_case->description;
        return (work.flops && other.flops && work.flops != other.flops) ||
               (work.units && other.units && work.units != other.units);
      })) {
    sentences.emplace_back(
        "The candidates do different amounts of work, and this compares one call "
        "of each. To compare their rates, use sweep.");
  }
  if (const auto use = workload_to_use(pick->best)) sentences.push_back("To use it: " + *use);
  return sentences;
}

}  // namespace

Sentences summarise(const Study& study) {
  if (!is_study(study.job)) return summarise(study.groups.at(0).result);
  Sentences sentences;
  if (study.stop) {
    sentences.emplace_back(study.stop->cause == Stop::Cause::interrupted
                               ? "Incomplete: the study was interrupted."
                               : "Incomplete: the study could not go on.");
  }
  const auto add = [&](const Sentences& more) {
    sentences.insert(sentences.end(), more.begin(), more.end());
  };
  const bool is_one_answer = study.job == Job::tune || is_over_sizes(study);
  if (is_one_answer) {
    if (const auto differing = differing_outputs(findings_of(study))) add({*differing});
    add(study.job == Job::tune ? summarise_tuning(study) : summarise_over_sizes(study));
  }
  for (std::size_t i = 0; i < study.experiments.size() && !is_one_answer; ++i) {
    Sentences own = summarise_experiment(study, i);
    if (study.experiments.size() > 1 && !own.empty()) own[0].insert(0, title_of(study, i) + ": ");
    add(own);
  }
  if (const std::size_t count = study.failures.size(); count > 0) {
    sentences.push_back(formatted("{} failed, and {} left out.", counted(count, "case"),
                                  count == 1 ? "is" : "are"));
  }
  return sentences;
}

std::optional<std::string> workload_to_use(const Row& row) {
  if (!row.planned->workload) return std::nullopt;
  const Description& work = row.its_case->description;
  const auto algo = work.configuration.find("algo");
  std::vector<std::string> terms;
  for (const std::string_view term : split(work.workload, ',')) {
    // Groups of other sizes may run other configurations.
    const bool spell_out = term.starts_with("algo=") && algo != work.configuration.end() &&
                           work.workload.starts_with("gemm,");
    terms.push_back(spell_out ? "algo=" + std::get<std::string>(algo->second) : std::string(term));
  }
  return joined(terms, ",");
}

}  // namespace perclock::internal
