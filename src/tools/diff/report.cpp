#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/format.hpp"
#include "bench/model/wording.hpp"
#include "tools/diff/diff.hpp"

namespace perclock::internal {
namespace {

using CaseDiffs = std::vector<CaseDiff>;

// The most severe first, and otherwise in their order.
CaseDiffs by_gravity(const CaseDiffs& cases) {
  std::multimap<std::pair<bool, Change>, const CaseDiff*> sorted;
  for (const CaseDiff& each : cases) sorted.emplace(std::pair(!each.fails, each.change), &each);
  CaseDiffs rows;
  for (const auto& [gravity, each] : sorted) rows.push_back(*each);
  return rows;
}

std::string counts_of(const CaseDiffs& cases) {
  std::map<Change, int> counts;
  for (const CaseDiff& each : cases) ++counts[each.change];
  std::vector<std::string> parts;
  for (const auto& [change, count] : counts) parts.push_back(how_many_are(count, name_of(change)));
  return listed(parts);
}

// The largest slowdown that a passing regression check has not ruled out.
std::optional<std::string> worst_case(const Diff& diff) {
  const CaseDiff* worst = nullptr;
  double lowest = 1 / (1 + diff.rules.margin);
  for (const CaseDiff& each : diff.cases) {
    if (!each.judged_by || !has_interval(deciding_speedup(each))) continue;
    if (const double low = deciding_speedup(each).low; low < lowest) {
      lowest = low;
      worst = &each;
    }
  }
  if (worst == nullptr) return std::nullopt;
  return formatted("At the worst end of its interval, {} would be {}.", in_quotes(worst->name),
                   speed_gap(lowest));
}

// What would let the regression check pass, if no case is slower or wrong.
std::optional<std::string> way_out(const Diff& diff) {
  std::set<std::string> wanted;
  for (const CaseDiff& each : diff.cases) {
    if (!each.fails) continue;
    if (each.change == Change::slower || each.change == Change::wrong) return std::nullopt;
    wanted.emplace(name_of(each.change == Change::diagnostic ? Change::missing : each.change));
  }
  const auto is_noisy = [](const CaseDiff& x) { return x.change == Change::inconclusive; };
  if (std::ranges::any_of(diff.cases, is_noisy)) {
    return "Measure for longer or on a quieter machine, or widen the margin to the slowdown that "
           "you can accept.";
  }
  if (wanted.empty() || !diff.objections.empty()) return std::nullopt;
  return formatted("If that is meant, pass --allow {}.",
                   joined(std::vector(wanted.begin(), wanted.end()), ","));
}

std::vector<std::string> summary_of(const Diff& diff) {
  constexpr std::size_t most_names = 5;
  std::vector<std::string> failing;
  for (const CaseDiff& each : diff.cases) {
    if (each.fails)
      failing.push_back(formatted("{} ({})", in_quotes(each.name), name_of(each.change)));
  }
  if (failing.size() > most_names) {
    const std::size_t more = failing.size() - most_names + 1;
    failing.resize(most_names);
    failing.back() = formatted("{} more", more);
  }
  std::vector<std::string> summary{formatted("The regression check {}{}{}.",
                                             diff.passes() ? "passes" : "fails",
                                             failing.empty() ? "" : " on ", listed(failing))};
  summary.insert(summary.end(), diff.objections.begin(), diff.objections.end());
  if (!diff.cases.empty()) {
    summary.push_back(formatted("Of {}, {}, at {}.", counted(diff.cases.size(), "case"),
                                counts_of(diff.cases), the_margin(diff.rules.margin)));
  }
  if (const auto more = diff.passes() ? worst_case(diff) : way_out(diff)) summary.push_back(*more);
  if (diff.before.tool == Origin::nvbench || diff.after.tool == Origin::nvbench) {
    summary.emplace_back(
        "nvbench's files have no cycles, operands or sustained times, and do not say which card "
        "ran. So time alone decides, and a change may be the code's, the clock's or the "
        "operands'.");
  }
  return summary;
}

template <class E>
Column words(const char* heading, const CaseDiffs& rows, std::optional<E> CaseDiff::* field) {
  return column(
      heading, rows, [&](const CaseDiff& x) { return x.*field ? name_of(*(x.*field)) : ""; }, true);
}

template <class Format>
Column figures(const char* heading, const CaseDiffs& rows, Known<Estimate> CaseDiff::* field,
               Format format) {
  return column(heading, rows,
                [&](const CaseDiff& x) { return x.*field ? format(*(x.*field)) : std::string(); });
}

Column changes(const CaseDiffs& rows) {
  return column("change", rows, [](const CaseDiff& x) { return name_of(x.change); }, true);
}

std::string how_timed(const CaseDiff& x) {
  std::vector<std::string> ways;
  if (x.regime) ways.push_back(in_words(*x.regime));
  if (x.nvbench_time) ways.emplace_back(name_of(*x.nvbench_time));
  return joined(ways, ", ");
}

std::vector<Column> diff_table(const CaseDiffs& rows) {
  const auto time = [](const Estimate& x) { return format_si(x.value, "s"); };
  const auto ratio = [](const Estimate& x) { return formatted("{:.3f}", x.value); };
  return {column("case", rows, std::mem_fn(&CaseDiff::name), true),
          changes(rows),
          words("cause", rows, &CaseDiff::cause),
          figures("old", rows, &CaseDiff::old_time_s, time),
          figures("new", rows, &CaseDiff::new_time_s, time),
          figures("speedup", rows, &CaseDiff::speedup, ratio),
          figures("cycles", rows, &CaseDiff::cycle_speedup, ratio),
          column("clock", rows,
                 [](const CaseDiff& x) {
                   return x.clock_ratio ? formatted("{:.3f}", *x.clock_ratio) : "";
                 }),
          column("timed", rows, how_timed, true),
          words("by", rows, &CaseDiff::judged_by),
          column("within", rows, [](const CaseDiff& x) {
            return x.judged_by ? plus_minus(deciding_speedup(x)) : "";
          })};
}

std::vector<Column> diff_sheet(const CaseDiffs& rows) {
  const auto part = [](double Estimate::* which) {
    return
        [=](const Estimate& x) { return std::isfinite(x.*which) ? formatted("{}", x.*which) : ""; };
  };
  const auto value = part(&Estimate::value);
  return {column("name", rows, std::mem_fn(&CaseDiff::name), true),
          changes(rows),
          column(
              "fails", rows, [](const CaseDiff& x) { return x.fails ? "true" : "false"; }, true),
          words("cause", rows, &CaseDiff::cause),
          words("judged_by", rows, &CaseDiff::judged_by),
          words("regime", rows, &CaseDiff::regime),
          figures("old_time_s", rows, &CaseDiff::old_time_s, value),
          figures("new_time_s", rows, &CaseDiff::new_time_s, value),
          figures("speedup", rows, &CaseDiff::speedup, value),
          figures("speedup_low", rows, &CaseDiff::speedup, part(&Estimate::low)),
          figures("speedup_high", rows, &CaseDiff::speedup, part(&Estimate::high)),
          figures("cycle_speedup", rows, &CaseDiff::cycle_speedup, value),
          column("explanation", rows, std::mem_fn(&CaseDiff::explanation), true),
          words("nvbench_time", rows, &CaseDiff::nvbench_time)};
}

std::string describe(const char* label, const DiffSide& side) {
  std::string text = formatted("{}: {}", label, side.source);
  if (side.tool == Origin::nvbench) text += ", by nvbench";
  if (side.device) text += ", on " + *side.device;
  if (side.hostname) text += " in " + *side.hostname;
  if (side.started) text += ", from " + *side.started;
  return text + (side.stop ? "; incomplete." : ".");
}

}  // namespace

Listing listing_of(const Diff& diff) {
  const std::vector<std::string> summary = summary_of(diff);
  Listing listing{.title = formatted("{} against {}", diff.after.source, diff.before.source),
                  .sheet = diff_sheet(diff.cases),
                  .json = to_json(diff, summary)};
  Page& page = listing.page;
  for (const std::string& sentence : summary) page.answer(sentence);
  const CaseDiffs rows = by_gravity(diff.cases);
  if (std::ranges::any_of(rows, [](const CaseDiff& x) { return !x.explanation.empty(); }))
    page.heading("What changed");
  for (const CaseDiff& each : rows) {
    if (each.explanation.empty()) continue;
    page.prose(
        formatted("{}{}. {}", in_quotes(each.name),
                  each.cause ? formatted(": the {}", name_of(*each.cause)) : "", each.explanation),
        2);
  }
  if (!rows.empty()) {
    const bool has_cycles = std::ranges::any_of(
        rows, [](const CaseDiff& x) { return static_cast<bool>(x.cycle_speedup); });
    page.heading(has_cycles ? "Cases (speedup = cycles × clock)" : "Cases");
    page.table(diff_table(rows));
  }
  page.paragraph();
  page.prose(describe("Old", diff.before));
  page.prose(describe("New", diff.after));
  return listing;
}

}  // namespace perclock::internal
