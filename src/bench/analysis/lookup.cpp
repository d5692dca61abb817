#include "bench/analysis/lookup.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

using Indices = std::vector<std::size_t>;

std::string value_of(const Row& row, const std::string& key) {
  const std::vector<Factor>& factors = row.planned->factors;
  const auto found = std::ranges::find(factors, key, &Factor::key);
  return found == factors.end() ? "" : found->value;
}

std::vector<std::string> distinct(const std::vector<Row>& rows, const Indices& some,
                                  const std::function<std::string(const Row&)>& text_of) {
  std::set<std::string> seen;
  std::vector<std::string> texts;
  for (const std::size_t i : some) {
    std::string text = text_of(rows[i]);
    if (!text.empty() && seen.insert(text).second) texts.push_back(std::move(text));
  }
  return texts;
}

[[noreturn]] void refuse(const std::string& what, const std::string& given,
                         const std::vector<std::string>& choices) {
  throw InputError(
      unknown_choice(what, given, std::vector<std::string_view>(choices.begin(), choices.end())));
}

Indices rows_at(const std::vector<Row>& rows, const Query& query) {
  Indices found;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (query.regime ? rows[i].measurement->regime == query.regime : is_deciding(rows[i]))
      found.push_back(i);
  }
  if (found.empty() && query.regime && !rows.empty())
    throw InputError(formatted("the {} regime did not run", name_of(*query.regime)));
  for (const Factor& factor : query.factors) {
    const auto own = [&](const Row& row) { return value_of(row, factor.key); };
    const std::vector<std::string> values = distinct(rows, found, own);
    if (values.empty()) throw InputError(formatted("this run does not vary {}", factor.key));
    std::erase_if(found, [&](std::size_t i) { return own(rows[i]) != factor.value; });
    if (found.empty()) refuse("value of " + factor.key, factor.value, values);
  }
  return found;
}

std::size_t choose(const Study& study, const std::vector<Row>& rows, Indices found,
                   const Query& query, const std::string& what) {
  const auto name_of_row = [](const Row& row) { return row.its_case->name; };
  const std::string& name = query.name;
  const std::vector<std::string> choices = distinct(rows, found, name_of_row);
  const bool is_a_name = std::ranges::count(choices, name) > 0;
  std::erase_if(found, [&](std::size_t i) {
    if (is_a_name) return name_of_row(rows[i]) != name;
    return !name.empty() &&
           (query.factors.empty() ||
            std::ranges::count(rows[i].planned->factors, name, &Factor::value) == 0);
  });
  const auto failure = std::ranges::find(study.failures, name, &Failure::name);
  if (found.empty() && failure != study.failures.end())
    throw InputError(formatted("{} failed: {}", in_quotes(name), failure->message));
  if (choices.empty()) throw InputError(formatted("this run has no {}", what));
  if (found.empty()) refuse(what, name, choices);

  const Experiment* const last = rows[found.back()].experiment;
  if (is_over_sizes(study) && rows[found.front()].experiment != last) {
    const auto size_of = [](const Row& row) { return row.experiment->name; };
    throw InputError("give the size too: " + listed(distinct(rows, found, size_of), "or"));
  }
  std::erase_if(found, [&](std::size_t i) { return rows[i].experiment != last; });
  if (found.size() == 1) return found[0];
  throw InputError(
      formatted("name a {}: {}", what, joined(distinct(rows, found, name_of_row), ", ")));
}

}  // namespace

std::size_t look_up_measurement(const Study& study, const Query& query) {
  const std::vector<Row> rows = distinct_rows_of(study);
  return choose(study, rows, rows_at(rows, query), query, "case");
}

std::pair<Row, Pair> look_up_comparison(const Study& study, const Query& query,
                                        const std::optional<std::string>& against) {
  const std::vector<Row> rows = distinct_rows_of(study);
  const Indices all = rows_at(rows, query);
  Indices some = all;
  if (!against) {
    const std::vector<std::optional<Pair>> pairs = pairs_of(study, rows);
    // By its name, the first case of a size can still be set against the baseline.
    std::erase_if(some, [&](std::size_t i) {
      return !pairs[i] && (rows[i].comparison == nullptr || rows[i].its_case->name != query.name);
    });
    const std::size_t index = choose(study, rows, some, query, "candidate");
    const Row& row = rows[index];
    if (const std::optional<Pair>& pair = pairs[index]) return {row, *pair};
    return {row, {row.result->recording.cases[0].name, *row.comparison}};
  }

  // The last stage of a tuning that holds both.
  for (const Experiment& stage : study.experiments) {
    const auto lacks = [&](const std::string& name) {
      return !name.empty() && std::ranges::count(stage.cases, name, &StudyCase::name) == 0;
    };
    if (study.job == Job::tune && (lacks(query.name) || lacks(*against)))
      std::erase_if(some, [&](std::size_t i) { return rows[i].experiment == &stage; });
  }
  if (some.empty()) some = all;
  const std::size_t theirs = choose(study, rows, some, {*against, {}, query.factors}, "case");
  if (query.name.empty()) std::erase(some, theirs);
  const Row& row = rows[choose(study, rows, some, query, "candidate")];
  if (&row == &rows[theirs]) throw InputError(in_quotes(*against) + " is on both sides");
  if (const auto pair = pair_of(study, rows[theirs], row)) return {row, *pair};
  throw InputError(formatted("{} and {} did not run together", in_quotes(row.its_case->name),
                             in_quotes(*against)));
}

}  // namespace perclock::internal
