// Findings about why two cases differ.

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/analysis/measurement.hpp"
#include "bench/model/method.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

// How strongly the pair's time follows the clock. If that was not measured, it can be inferred:
// only SM-bound work takes nearly equal cycles at unequal clocks.
std::optional<double> pair_sensitivity(const Result& result, const Comparison& c) {
  double sum = 0;
  int known = 0;
  for (const std::size_t index : {std::size_t{0}, c.candidate}) {
    // A rough figure, too rough to report, is still better than the inference.
    const Known<Estimate> measured = clock_sensitivity(result.recording, index, 0.04);
    if (!measured) continue;
    sum += std::clamp(measured->value, 0.0, 1.0);
    ++known;
  }
  if (known > 0) return sum / known;
  if (std::abs(std::log(c.cycle_speedup->value) / std::log(c.speedup->value)) < 0.2) return 1.0;
  return std::nullopt;
}

}  // namespace

Findings find_clock_explains_gap(const Result& result) {
  if (!counts_a_true_clock(result.recording)) return {};
  const std::vector<Case>& cases = result.recording.cases;
  Findings findings;
  for (const Comparison& c : result.comparisons) {
    if (!names_a_winner(c.verdict) || !c.clock_ratio) continue;
    const std::optional<double> sensitivity = pair_sensitivity(result, c);
    if (!sensitivity) continue;
    const double share = *sensitivity * std::log(c.clock_ratio->value) / std::log(c.speedup->value);
    if (share <= 0.5) continue;
    findings.push_back(
        {.code = FindingCode::clock_explains_gap,
         .subject = cases[c.candidate].name,
         .message = formatted("{} is {} than {} {}, and its {} clock explains {} of that.",
                              in_quotes(cases[c.candidate].name), speed_gap(c.speedup->value),
                              in_quotes(cases[0].name), when(c.regime),
                              ratio_gap(c.clock_ratio->value, "higher", "lower"),
                              share > 0.995 ? "all" : formatted("{:.0f}%", share * 100)),
         .advice = c.regime == Regime::from_idle
                       ? "A rested card holds its clock only briefly, so the gap comes from when "
                         "and for how long each case ran, not from less work."
                       : "The gap comes from power draw, not from less work. It holds only for "
                         "these operands, on this card, at this power limit.",
         .evidence = {{"clock_share", share},
                      {"clock_ratio", c.clock_ratio->value},
                      {"clock_sensitivity", *sensitivity},
                      {"speedup", c.speedup->value}}});
  }
  return findings;
}

Findings find_regimes_disagree(const Result& result) {
  Findings findings;
  for (const Comparison& sustained : result.comparisons) {
    if (sustained.regime != Regime::sustained || !sustained.speedup) continue;
    const Comparison* const interleaved =
        find_comparison(result, sustained.candidate, Regime::interleaved);
    // Long calls give no interleaved answer to disagree with.
    if (interleaved == nullptr || !interleaved->speedup ||
        is_invalid(result.recording, sustained) ||
        interleaved->sharing == ClockSharing::calls_too_long) {
      continue;
    }
    const Estimate& a = *interleaved->speedup;
    const Estimate& b = *sustained.speedup;
    if (std::max(a.low / b.high, b.low / a.high) <= 1 + result.recording.settings.margin) continue;
    const std::string& name = result.recording.cases[sustained.candidate].name;
    findings.push_back(
        {.code = FindingCode::regimes_disagree,
         .subject = name,
         .message = formatted("{} is {} when interleaved, but {} when sustained.", in_quotes(name),
                              speed_gap(a.value), speed_gap(b.value)),
         .advice = "Trust sustained for a kernel that runs for seconds on end, and interleaved for "
                   "one that is a small part of a mixed load.",
         .evidence = {{"interleaved_speedup", a.value}, {"sustained_speedup", b.value}}});
  }
  return findings;
}

Findings find_clock_not_shared(const Result& result) {
  const std::vector<Case>& cases = result.recording.cases;
  const std::string advice =
      find_measurement(result, 0, Regime::sustained) != nullptr
          ? "Read the cycles, and take the verdict from the sustained regime."
          : "Read the cycles: they rank the cases at one clock.";
  Findings findings;
  for (const Comparison& c : result.comparisons) {
    if (c.sharing != ClockSharing::clocks_differ || is_invalid(result.recording, c)) continue;
    findings.push_back({.code = FindingCode::clock_not_shared,
                        .subject = cases[c.candidate].name,
                        .message = formatted("Interleaved, {} still ran at a {} clock than {}.",
                                             in_quotes(cases[c.candidate].name),
                                             ratio_gap(c.clock_ratio->value, "higher", "lower"),
                                             in_quotes(cases[0].name)),
                        .advice = advice,
                        .evidence = {{"clock_ratio", c.clock_ratio->value}}});
  }

  if (cases.size() == 1) return findings;
  for (const Measurement& m : result.measurements) {
    if (m.regime != Regime::interleaved || !sets_its_own_clock(result.recording, m.case_index)) {
      continue;
    }
    findings.push_back({.code = FindingCode::clock_not_shared,
                        .subject = cases[m.case_index].name,
                        .message = formatted(
                            "A call of {} takes {}. Calls over {} set their own clock, so "
                            "interleaving names no winner by time.",
                            in_quotes(cases[m.case_index].name), format_si(m.time_s->value, "s", 3),
                            format_si(longest_shared_call_s, "s", 1)),
                        .advice = advice,
                        .evidence = {{"time_s", m.time_s->value}}});
  }
  return findings;
}

}  // namespace perclock::internal
