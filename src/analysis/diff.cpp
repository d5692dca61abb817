#include "analysis/diff.hpp"

#include <map>

#include "analysis/case_diff.hpp"
#include "analysis/comparison.hpp"
#include "core/format.hpp"
#include "core/wording.hpp"

namespace perclock::internal {
namespace {

// A case that a run planned, with what became of it.
struct Entry {
  std::map<Regime, Row> rows;
  std::optional<std::string> failure;
  bool is_void = false;
  bool is_diagnostic = false;
};

struct Entries {
  std::vector<std::string> order;
  std::map<std::string, Entry> by_name;

  const Entry* find(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? nullptr : &found->second;
  }
};

Entries entries_of(const Study& study) {
  Entries entries;
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    for (const StudyCase& each : study.experiments[i].cases) {
      const std::string name = full_name(study, i, each.name);
      if (!entries.by_name.try_emplace(name).second)
        throw InputError("two of its cases are named " + in_quotes(name));
      entries.order.push_back(name);
    }
  }
  for (const Failure& each : study.failures)
    entries.by_name[full_name(study, each.experiment, each.name)].failure = each.message;
  for (const Row& row : rows_of(study)) {
    Entry& entry =
        entries.by_name.at(full_name(study, study.groups[row.group].experiment, row.planned->name));
    entry.is_void |= is_void(row.result->recording, row.measurement->case_index);
    entry.is_diagnostic |= row.its_case->description.diagnostic;
    if (row.measurement->time_s) entry.rows.try_emplace(row.measurement->regime, row);
  }
  return entries;
}

Entries entries_of(const SavedRun& run) {
  try {
    return entries_of(run.study);
  } catch (const InputError& error) {
    throw InputError(run.source + ": " + error.what());
  }
}

// Why a run has no figure for a case.
std::optional<std::string> absence(const Entry* entry, std::string_view run) {
  if (entry == nullptr) return formatted("The {} run does not have it.", run);
  if (entry->failure) return formatted("It failed in the {} run: {}.", run, *entry->failure);
  if (entry->is_void)
    return formatted("In the {} run it gave a wrong output, or did no work.", run);
  if (entry->rows.empty()) return formatted("The {} run ended before measuring it.", run);
  return std::nullopt;
}

CaseDiff diff_entries(const Entry* before, const Entry* after, const DiffRules& rules) {
  const auto unjudged = [&](Change change, bool fails, const std::string& why) {
    const Unknown unknown{"the runs have no figures to compare"};
    return CaseDiff{.change = change,
                    .fails = fails,
                    .explanation = why,
                    .old_time_s = unknown,
                    .new_time_s = unknown,
                    .speedup = unknown,
                    .cycle_speedup = unknown,
                    .clock_ratio = unknown};
  };
  const bool needs_all = !rules.allows(Allowance::missing);
  if (const auto why = absence(after, "new")) {
    if (after != nullptr && after->is_void) return unjudged(Change::wrong, true, *why);
    return unjudged(Change::missing, needs_all, *why);
  }
  if (before == nullptr) return unjudged(Change::added, false, "");
  if (const auto why = absence(before, "old")) return unjudged(Change::missing, needs_all, *why);
  if (before->is_diagnostic || after->is_diagnostic)
    return unjudged(Change::diagnostic, needs_all && !before->is_diagnostic,
                    "It leaves out work on purpose.");
  for (const Regime regime : {Regime::sustained, Regime::interleaved, Regime::from_idle}) {
    if (before->rows.contains(regime) && after->rows.contains(regime))
      return diff_case(before->rows.at(regime), after->rows.at(regime), rules);
  }
  return unjudged(Change::missing, needs_all,
                  formatted("The old run measured it {}, and the new one {}.",
                            when(before->rows.begin()->first), when(after->rows.begin()->first)));
}

DiffSide side_of(const SavedRun& run) {
  DiffSide side{.source = run.source};
  if (run.study.stop) side.stop = run.study.stop->message;
  if (run.study.groups.empty()) return side;
  const Environment& environment = run.study.groups[0].result.recording.environment;
  side.device = environment.device.name;
  side.hostname = environment.hostname;
  side.started = environment.started;
  return side;
}

}  // namespace

Diff diff_runs(const SavedRun& before, const SavedRun& after, const DiffRules& rules) {
  Diff diff{side_of(before), side_of(after), rules};
  const Entries old_entries = entries_of(before);
  const Entries new_entries = entries_of(after);
  const auto add = [&](const std::string& name) {
    diff.cases.push_back(diff_entries(old_entries.find(name), new_entries.find(name), rules));
    diff.cases.back().name = name;
  };
  std::ranges::for_each(old_entries.order, add);
  for (const std::string& name : new_entries.order) {
    if (old_entries.find(name) == nullptr) add(name);
  }

  for (const DiffSide* const side : {&diff.before, &diff.after}) {
    if (side->stop && !rules.allows(Allowance::incomplete))
      diff.objections.push_back(formatted("{} is incomplete: {}.", side->source, *side->stop));
  }
  // A gate that judged nothing must not pass, whatever it allows.
  if (std::ranges::none_of(diff.cases,
                           [](const CaseDiff& each) { return each.regime.has_value(); }))
    diff.objections.emplace_back("No case was measured in both runs.");
  return diff;
}

}  // namespace perclock::internal
