#include <algorithm>
#include <functional>

#include "bench/model/wording.hpp"
#include "tools/judge/judgement.hpp"

namespace perclock::internal {
namespace {

using Submissions = std::vector<Submission>;

double speedup_of(const Submission& x) { return x.speedup ? x.speedup->value : 0; }

template <class T, class Format>
Column optional_column(const char* heading, const Submissions& rows,
                       std::optional<T> Submission::* field, Format format) {
  return column(
      heading, rows,
      [&](const Submission& x) {
        const std::optional<T>& value = x.*field;
        return value ? std::string(format(*value)) : std::string();
      },
      std::is_same_v<T, std::string>);
}

Column names_column(const char* heading, const Submissions& rows) {
  return column(heading, rows, std::mem_fn(&Submission::name), true);
}

Column verdicts_column(const Submissions& rows) {
  return column("verdict", rows, [](const Submission& x) { return name_of(x.verdict); }, true);
}

std::string against_reference(const Submission& best, double margin) {
  if (best.verdict == JudgedVerdict::same)
    return "the same as the reference, within " + the_margin(margin);
  if (best.verdict == JudgedVerdict::unresolved) return "not clearly different from the reference";
  return speed_gap(speedup_of(best)) + " than the reference";
}

std::vector<std::string> summary_of(const Judgement& judgement, const Submissions& ranked) {
  std::vector<std::string> summary;
  if (!judgement.complete)
    summary.emplace_back("It was stopped before every submission was judged.");
  if (judgement.weak) summary.push_back(formatted("This is a weak problem: {}.", *judgement.weak));
  const auto firsts = std::ranges::count(ranked, 1, &Submission::rank);
  if (ranked.empty()) {
    summary.emplace_back("No submission is accepted.");
  } else if (ranked.size() > 1 && firsts > 1) {
    summary.push_back(formatted("{} submissions tie for first place. Of those, {} is {}.", firsts,
                                in_quotes(ranked[0].name),
                                against_reference(ranked[0], judgement.margin)));
  } else {
    summary.push_back(formatted("{} is {}{}.", in_quotes(ranked[0].name),
                                ranked.size() > 1 ? "first, and " : "",
                                against_reference(ranked[0], judgement.margin)));
  }
  const std::size_t all = judgement.submissions.size();
  if (const std::size_t rejected = all - ranked.size(); rejected > 0 && rejected < all)
    summary.push_back(
        formatted("{} of {} {} rejected.", rejected, all, rejected == 1 ? "is" : "are"));
  return summary;
}

std::vector<Column> ranking_table(const Submissions& rows) {
  const auto rank = [&](int place) {
    return formatted("{}{}", std::ranges::count(rows, place, &Submission::rank) > 1 ? "=" : "",
                     place);
  };
  const auto time = [](double seconds) { return format_si(seconds, "s"); };
  const auto ratio = [](const Estimate& x) { return formatted("{:.3f}", x.value); };
  return {names_column("submission", rows),
          optional_column("rank", rows, &Submission::rank, rank),
          optional_column("time", rows, &Submission::time_s, time),
          optional_column("speedup", rows, &Submission::speedup, ratio),
          optional_column("95%", rows, &Submission::speedup, plus_minus),
          optional_column("in cycles", rows, &Submission::cycle_speedup, ratio),
          verdicts_column(rows),
          optional_column("on the host", rows, &Submission::host_s, time),
          optional_column("launch", rows, &Submission::launch, std::identity())};
}

std::vector<Column> judge_sheet(const Submissions& rows) {
  const auto whole = [](auto value) { return formatted("{}", value); };
  const auto part = [](double Estimate::* which) {
    return
        [=](const Estimate& x) { return std::isfinite(x.*which) ? formatted("{}", x.*which) : ""; };
  };
  return {names_column("name", rows),
          verdicts_column(rows),
          optional_column("rank", rows, &Submission::rank, whole),
          optional_column("time_s", rows, &Submission::time_s, whole),
          optional_column("speedup", rows, &Submission::speedup, part(&Estimate::value)),
          optional_column("speedup_low", rows, &Submission::speedup, part(&Estimate::low)),
          optional_column("speedup_high", rows, &Submission::speedup, part(&Estimate::high)),
          optional_column("code", rows, &Submission::code, std::identity()),
          optional_column("reason", rows, &Submission::reason, std::identity())};
}

}  // namespace

Listing listing_of(const Judgement& judgement) {
  Submissions ranked = judgement.submissions;
  std::erase_if(ranked, [](const Submission& x) { return !x.speedup; });
  std::ranges::sort(ranked, {},
                    [](const Submission& x) { return std::tuple(x.rank, -speedup_of(x), x.name); });
  const std::vector<std::string> summary = summary_of(judgement, ranked);
  Listing listing{.title = formatted("Submissions for {}", judgement.problem),
                  .sheet = judge_sheet(judgement.submissions),
                  .json = to_json(judgement, summary)};
  Page& page = listing.page;
  for (const std::string& sentence : summary) page.answer(sentence);
  if (!ranked.empty()) {
    page.heading(formatted("{}, per call", judgement.device));
    page.table(ranking_table(ranked));
  }
  if (ranked.size() < judgement.submissions.size()) page.heading("Rejected");
  for (const Submission& each : judgement.submissions) {
    if (each.speedup) continue;
    page.prose(formatted("{} {}: {}", in_quotes(each.name),
                         each.verdict == JudgedVerdict::failed ? "failed" : "is invalid",
                         each.reason.value_or("")),
               2);
  }
  return listing;
}

}  // namespace perclock::internal
