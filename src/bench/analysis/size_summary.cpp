#include "bench/analysis/size_summary.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/format.hpp"
#include "bench/analysis/pairs.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

struct Outcomes {
  std::vector<std::string> sizes;
  std::vector<double> speedups;
};

struct Rivalry {
  std::string candidate;
  std::string baseline;
  std::map<Verdict, Outcomes> by_verdict;
  std::size_t sizes = 0;
};

// "2.9% to 3.10× faster", or only the verdict.
std::string range_of(Verdict verdict, const std::vector<double>& speedups) {
  if (verdict == Verdict::same) return "as fast";
  if (!names_a_winner(verdict)) return std::string(name_of(verdict));
  const auto [least, most] =
      std::ranges::minmax(speedups, {}, [](double each) { return std::abs(std::log(each)); });
  const std::string from = speed_gap(least);
  const std::string to = speed_gap(most);
  return from == to ? to : from.substr(0, from.find(' ')) + " to " + to;
}

std::string sentence_of(const Rivalry& rivalry) {
  std::vector<std::string> parts;
  for (const auto& [verdict, outcomes] : rivalry.by_verdict) {
    const std::size_t count = outcomes.sizes.size();
    std::string where = count > 2 ? counted(count, "size") : listed(outcomes.sizes);
    if (count == rivalry.sizes && count > 1) where = "every size";
    parts.push_back(range_of(verdict, outcomes.speedups) + " at " + where);
  }
  return formatted("Against {}, {} is {}.", in_quotes(rivalry.baseline),
                   in_quotes(rivalry.candidate), joined(parts, "; "));
}

}  // namespace

std::vector<std::string> summarise_sizes(const Study& study, const Experiment* only) {
  constexpr std::size_t most_sentences = 6;
  std::vector<Row> rows = distinct_rows_of(study);
  std::erase_if(rows, [&](const Row& row) {
    return !is_deciding(row) || (only != nullptr && row.experiment != only);
  });
  const std::vector<Position> positions = positions_of(study, rows);
  std::map<std::pair<const Experiment*, std::string>, const Position*> by_name;
  std::vector<Rivalry> rivalries;
  for (std::size_t i = 0; const std::optional<Pair>& pair : pairs_of(study, rows)) {
    const Row& row = rows[i];
    const Position& ours = *(by_name[{row.experiment, row.its_case->name}] = &positions[i++]);
    if (!pair || !pair->comparison.speedup || ours.size.empty()) continue;
    const Position* const theirs = by_name[{row.experiment, pair->baseline}];
    if (theirs == nullptr || terms_of(theirs->size) != terms_of(ours.size)) continue;
    const auto found = std::ranges::find_if(rivalries, [&](const Rivalry& each) {
      return each.candidate == ours.series && each.baseline == theirs->series;
    });
    Rivalry& rivalry = found != rivalries.end()
                           ? *found
                           : rivalries.emplace_back(Rivalry{ours.series, theirs->series});
    if (rivalries.size() > most_sentences)
      return {"Each case is set against the first of its own size."};
    ++rivalry.sizes;
    Outcomes& outcomes = rivalry.by_verdict[pair->comparison.verdict];
    outcomes.sizes.push_back(terms_of(ours.size));
    outcomes.speedups.push_back(pair->comparison.speedup->value);
  }
  std::vector<std::string> sentences;
  std::ranges::transform(rivalries, std::back_inserter(sentences), sentence_of);
  return sentences;
}

}  // namespace perclock::internal
