#include "tools/judge/judgement.hpp"

#include <cmath>

#include "bench/analysis/comparison.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {

JudgedTiming judge_timing(const std::vector<Round>& rounds, const JudgeRules& rules) {
  std::vector<double> references;
  std::vector<double> submissions;
  std::vector<double> speedups;
  std::vector<double> cycle_speedups;
  for (std::size_t i = 0; i + 1 < rounds.size(); i += 2) {
    const Round& first = rounds[i];
    const Round& mirror = rounds[i + 1];
    references.push_back(std::sqrt(first.reference_s * mirror.reference_s));
    submissions.push_back(std::sqrt(first.submission_s * mirror.submission_s));
    speedups.push_back(references.back() / submissions.back());
    if (first.cycle_speedup && mirror.cycle_speedup)
      cycle_speedups.push_back(std::sqrt(*first.cycle_speedup * *mirror.cycle_speedup));
  }
  const double alpha = miss_rate(/*stops_on_precision=*/true) / rules.candidates;
  JudgedTiming timing{.speedup = geometric_mean_interval(speedups, alpha),
                      .time_s = geometric_mean_interval(submissions, alpha).value,
                      .reference_time_s = geometric_mean_interval(references, alpha).value};
  Verdict verdict = verdict_of(timing.speedup, rules.margin);
  if (2 * cycle_speedups.size() > std::max<std::size_t>(speedups.size(), 2)) {
    timing.cycle_speedup = geometric_mean_interval(cycle_speedups, alpha);
    // A gap that only the clock makes is none of the submission's.
    const double cycles = timing.cycle_speedup->value;
    if (names_a_winner(verdict) && verdict_of({cycles, cycles, cycles}, rules.margin) != verdict)
      verdict = Verdict::unresolved;
  }
  timing.verdict = parse_name<JudgedVerdict>("verdict", name_of(verdict));
  // Unlike a comparison, a wide gap needs precision too: submissions are ranked among themselves.
  timing.is_precise =
      verdict != Verdict::unresolved && precise_enough(timing.speedup, rules.margin);
  return timing;
}

void rank_submissions(Judgement& judgement) {
  const auto is_clearly_faster = [&](const Estimate& one, const Estimate& other) {
    const double ratio = one.value / other.value;
    const double reach = std::hypot(relative_half_width(one), relative_half_width(other));
    return verdict_of(widened({ratio, ratio, ratio}, reach), judgement.margin) == Verdict::faster;
  };
  for (Submission& each : judgement.submissions) {
    if (!each.speedup) continue;
    const Estimate own = *each.speedup;
    int rank = 1;
    for (const Submission& other : judgement.submissions)
      rank += other.speedup && is_clearly_faster(*other.speedup, own) ? 1 : 0;
    each.rank = rank;
  }
}

}  // namespace perclock::internal
