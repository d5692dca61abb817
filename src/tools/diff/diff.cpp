#include "tools/diff/diff.hpp"

#include <map>

#include "base/format.hpp"
#include "bench/model/wording.hpp"
#include "tools/diff/case_diff.hpp"
#include "tools/diff/regression_check.hpp"

namespace perclock::internal {
namespace {

// Why a run has no figure for a case.
std::optional<std::string> absence(const CaseTimes* times, std::string_view run) {
  if (times == nullptr) return formatted("The {} run does not have it.", run);
  if (times->skipped) return formatted("The {} run skipped it: {}.", run, *times->skipped);
  if (times->failure) return formatted("It failed in the {} run: {}.", run, *times->failure);
  if (times->is_invalid)
    return formatted("In the {} run it gave a wrong output, or did no work.", run);
  if (!times->timed.empty()) return std::nullopt;
  if (!times->was_reached) return formatted("The {} run ended before measuring it.", run);
  return formatted("The {} run has too few samples of it for an interval.", run);
}

std::string how(const TimedCase& timed) {
  if (const auto* const regime = std::get_if<Regime>(&timed.way)) return when(*regime);
  return formatted("as nvbench's {} time", name_of(std::get<NvbenchTime>(timed.way)));
}

CaseDiff unjudged(Change change, bool fails, const std::string& why) {
  const Unknown unknown{"the runs have no figures to compare"};
  return {.change = change,
          .fails = fails,
          .explanation = why,
          .old_time_s = unknown,
          .new_time_s = unknown,
          .speedup = unknown,
          .cycle_speedup = unknown,
          .clock_ratio = unknown};
}

// A gain that is unresolved is no reason to doubt a clear one.
bool is_graver(const CaseDiff& a, const CaseDiff& b) {
  const auto gravity = [](const CaseDiff& x) {
    const bool leans_faster = x.change == Change::unresolved && x.speedup->value > 1;
    return std::pair(leans_faster ? Change::faster : x.change, leans_faster);
  };
  return gravity(a) < gravity(b);
}

// Whether a later regime saw what the first was too noisy to see.
bool sees_more(const CaseDiff& later, const CaseDiff& first) {
  if (first.change == Change::inconclusive) return later.change != Change::inconclusive;
  return (first.change == Change::same || first.change == Change::unresolved) &&
         later.change == Change::slower &&
         relative_half_width(*later.speedup) < relative_half_width(*first.speedup) &&
         deciding_speedup(first).low < deciding_speedup(later).high;
}

// Of the regimes that both runs have, the first decides, unless it is too noisy. Neither of
// nvbench's times is sustained, and either can hide what the other shows, so the worse one decides.
std::optional<CaseDiff> diff_alike(const CaseTimes& before, const CaseTimes& after,
                                   const DiffRules& rules) {
  std::optional<CaseDiff> deciding;
  for (const TimedCase& old : before.timed) {
    const auto alike = std::ranges::find(after.timed, old.way, &TimedCase::way);
    const bool is_absent = alike == after.timed.end();
    if (is_absent && (!is_nvbenchs(old) || rules.allows(Allowance::missing))) continue;
    CaseDiff diff = is_absent ? unjudged(Change::missing, /*fails=*/true,
                                         formatted("Only the old run has it {}.", how(old)))
                              : diff_case(old, *alike, rules);
    if (deciding && !(is_nvbenchs(old) ? is_graver(diff, *deciding) : sees_more(diff, *deciding)))
      continue;
    if (deciding && deciding->regime) {
      diff.explanation +=
          formatted("{}It is judged {}, as it is too noisy {}.",
                    diff.explanation.empty() ? "" : " ", how(old), when(*deciding->regime));
    }
    deciding = std::move(diff);
  }
  return deciding;
}

// Across the two tools, nvbench's batch is the nearest to a sustained run.
const TimedCase& nearest_to(const TimedCase& other, const CaseTimes& times) {
  using Way = decltype(TimedCase::way);
  const auto batch = std::ranges::find(times.timed, Way(NvbenchTime::batch), &TimedCase::way);
  return other.way == Way(Regime::sustained) && batch != times.timed.end() ? *batch
                                                                           : times.timed.front();
}

CaseDiff diff_times(const CaseTimes* before, const CaseTimes* after, const DiffRules& rules) {
  const bool needs_all = !rules.allows(Allowance::missing);
  if (const auto why = absence(after, "new")) {
    if (after != nullptr && after->is_invalid) return unjudged(Change::wrong, true, *why);
    return unjudged(Change::missing, needs_all, *why);
  }
  if (before == nullptr) return unjudged(Change::added, false, "");
  if (const auto why = absence(before, "old")) return unjudged(Change::missing, needs_all, *why);
  if (before->is_diagnostic || after->is_diagnostic)
    return unjudged(Change::diagnostic, needs_all && !before->is_diagnostic,
                    "It leaves out work on purpose.");
  const TimedCase& old = before->timed.front();
  const TimedCase& now = after->timed.front();
  if (is_nvbenchs(old) != is_nvbenchs(now))
    return diff_case(nearest_to(now, *before), nearest_to(old, *after), rules);
  if (std::optional<CaseDiff> diff = diff_alike(*before, *after, rules)) return *std::move(diff);
  return unjudged(Change::missing, needs_all,
                  formatted("The old run measured it {}, and the new one {}.", how(old), how(now)));
}

}  // namespace

Diff diff_runs(const RunTimes& before, const RunTimes& after, const DiffRules& rules) {
  Diff diff{before.side, after.side, rules};
  const auto add = [&](const std::string& name, const CaseTimes* old, const CaseTimes* now) {
    diff.cases.push_back(diff_times(old, now, rules));
    diff.cases.back().name = name;
  };
  std::map<std::string_view, const CaseTimes*> unmatched;
  for (const CaseTimes& each : after.cases) unmatched.emplace(each.name, &each);
  for (const CaseTimes& each : before.cases) {
    if (each.skipped) continue;
    const auto match = unmatched.extract(each.name);
    add(each.name, &each, match ? match.mapped() : nullptr);
  }
  for (const CaseTimes& each : after.cases) {
    if (unmatched.contains(each.name) && !each.skipped) add(each.name, nullptr, &each);
  }

  for (const DiffSide* const side : {&diff.before, &diff.after}) {
    if (side->stop && !rules.allows(Allowance::incomplete))
      diff.objections.push_back(formatted("{} is incomplete: {}.", side->source, *side->stop));
  }
  // A regression check that judged no case must fail, whatever is allowed.
  const auto in_both = std::ranges::count_if(
      diff.cases, [](const CaseDiff& each) { return static_cast<bool>(each.speedup); });
  if (in_both == 0) {
    diff.objections.emplace_back("No case was measured in both runs.");
  } else if (in_both == std::ranges::count(diff.cases, Change::inconclusive, &CaseDiff::change)) {
    diff.objections.emplace_back("No case was measured precisely enough to show a regression.");
  }
  return diff;
}

}  // namespace perclock::internal
