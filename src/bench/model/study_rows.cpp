#include "bench/model/study_rows.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "base/format.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {
namespace {

std::size_t row_named(const Study& study, const char* what, bool compared, std::string_view name,
                      std::optional<Regime> regime) {
  const std::vector<Row> rows = distinct_rows_of(study);
  std::vector<std::string_view> choices;
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (compared && row.comparison == nullptr) continue;
    if (name.empty() && row.experiment != rows.back().experiment) continue;
    const Regime last = row.result->recording.regimes.back().regime;
    if (row.measurement->regime != regime.value_or(deciding_regime(*row.result).value_or(last)))
      continue;
    choices.emplace_back(row.its_case->name);
    if (name.empty() || name == row.its_case->name) found = i;
  }
  if (choices.empty() && regime && !rows.empty() && std::ranges::none_of(rows, [&](const Row& row) {
        return row.measurement->regime == *regime;
      })) {
    throw InputError(formatted("the {} regime did not run", name_of(*regime)));
  }
  const auto failure = std::ranges::find(study.failures, name, &Failure::name);
  if (!found && failure != study.failures.end()) {
    throw InputError(formatted("{} failed: {}", in_quotes(name), failure->message));
  }
  if (choices.empty()) throw InputError(formatted("this run has no {}", what));
  if (name.empty() && choices.size() > 1) {
    throw InputError(formatted("name a {}: {}", what, joined(choices, ", ")));
  }
  if (found) return *found;
  throw InputError(unknown_choice(what, name, choices));
}

}  // namespace

std::vector<Row> rows_of(const Study& study) {
  std::vector<std::map<std::string_view, const StudyCase*>> planned;
  for (const Experiment& experiment : study.experiments) {
    planned.emplace_back();
    for (const StudyCase& each : experiment.cases) planned.back()[each.name] = &each;
  }
  std::set<std::pair<const StudyCase*, Regime>> seen;
  std::vector<Row> rows;
  for (std::size_t i = 0; i < study.groups.size(); ++i) {
    const auto& [experiment, result] = study.groups[i];
    for (const Measurement& m : result.measurements) {
      const Case& its_case = result.recording.cases[m.case_index];
      const StudyCase* const plan = planned.at(experiment).at(its_case.name);
      rows.push_back({i, &result, &study.experiments[experiment], plan, &its_case, &m,
                      find_comparison(result, m.case_index, m.regime),
                      !seen.emplace(plan, m.regime).second});
    }
  }
  return rows;
}

std::vector<Row> distinct_rows_of(const Study& study) {
  std::vector<Row> rows = rows_of(study);
  std::set<std::pair<std::size_t, std::string_view>> failed;
  for (const Failure& each : study.failures) failed.emplace(each.experiment, each.name);
  std::erase_if(rows, [&](const Row& row) {
    return row.repeats || failed.contains({study.groups[row.group].experiment, row.planned->name});
  });
  return rows;
}

std::vector<Finding> findings_of(const Study& study) {
  std::map<FindingCode, std::vector<Finding>> by_code;
  std::map<std::tuple<FindingCode, std::string, std::size_t>, const Group*> first_seen;
  std::set<std::string> messages;
  for (const Group& group : study.groups) {
    for (const Finding& each : group.result.findings) {
      // In a study file, one name can stand for another case in each experiment.
      const bool local =
          study.job == Job::run && each.subject != group.result.recording.environment.device.name;
      const auto key = std::tuple(each.code, each.subject, local ? group.experiment : 0);
      if (first_seen.try_emplace(key, &group).first->second != &group) continue;
      if (messages.insert(each.message).second) by_code[each.code].push_back(each);
    }
  }
  std::vector<Finding> findings;
  for (const auto& [code, some] : by_code)
    findings.insert(findings.end(), some.begin(), some.end());
  return findings;
}

std::size_t measurement_row(const Study& study, std::string_view name,
                            std::optional<Regime> regime) {
  return row_named(study, "case", /*compared=*/false, name, regime);
}

std::size_t comparison_row(const Study& study, std::string_view candidate,
                           std::optional<Regime> regime) {
  return row_named(study, "candidate", /*compared=*/true, candidate, regime);
}

}  // namespace perclock::internal
