#include "bench/model/study_rows.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "bench/model/result.hpp"

namespace perclock::internal {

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
    for (Finding each : group.result.findings) {
      // In a study file, one name can stand for another case in each experiment.
      const bool local = (study.job == Job::run || is_over_sizes(study)) &&
                         each.subject != group.result.recording.environment.device.name;
      if (local && is_over_sizes(study))
        each.message.insert(0, "At " + title_of(study, group.experiment) + ": ");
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

}  // namespace perclock::internal
