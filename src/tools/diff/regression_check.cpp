#include "tools/diff/regression_check.hpp"

#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "tools/common/stored.hpp"

namespace perclock::internal {
namespace {

// `name`, or else "name #2" and so on, until no case of `added` would be named as one in `all`.
std::string free_name(const Study& all, const std::string& name, const Experiment& added) {
  std::set<std::string_view> taken;
  for (const Experiment& each : all.experiments) {
    const auto has = [&](const StudyCase& x) {
      return std::ranges::count(each.cases, x.name, &StudyCase::name) > 0;
    };
    if (each.name.starts_with(name) && std::ranges::any_of(added.cases, has))
      taken.insert(each.name);
  }
  std::string free = name;
  for (int count = 2; taken.contains(free); ++count) free = formatted("{} #{}", name, count);
  return free;
}

}  // namespace

RunTimes load_times(const std::filesystem::path& path) {
  if (std::error_code error; is_directory(path, error))
    throw InputError(path.string() + ": it is a folder, and the check takes one result file");
  RunTimes times;
  read_result_file(path, [&](JsonNode file) {
    times = is_from_nvbench(file) ? times_of(read_nvbench_run(file), path.string())
                                  : times_of(read_repeatable_study(file), path.string());
  });
  return times;
}

void allow(DiffRules& rules, std::string_view list) {
  for (const std::string_view each : split(list, ','))
    rules.allowed.push_back(parse_name<Allowance>("thing to allow", trimmed(each)));
}

double parse_spread(std::string_view text) {
  const double spread = parse_percent(text);
  if (spread < 0 || spread > 1) throw InputError("the spread is from 0% to 100%");
  return spread;
}

void gather(Study& all, const std::string& name, Study run) {
  if (run.stop && !all.stop) all.stop = run.stop;
  if (run.experiments.empty() || run.experiments[0].cases.empty()) return;
  for (const std::string& note : run.notes) {
    if (std::ranges::count(all.notes, note) == 0) all.notes.push_back(note);
  }
  const std::size_t first = all.experiments.size();
  for (std::size_t i = 0; i < run.experiments.size(); ++i) {
    std::string own =
        free_name(all, run.experiments.size() == 1 ? name : name + ": " + title_of(run, i),
                  run.experiments[i]);
    Experiment& added = all.experiments.emplace_back(run.experiments[i]);
    added.name = std::move(own);
    if (is_study(run.job)) continue;
    added.settings = run.groups.at(0).result.recording.settings;
    added.group_size = std::max(added.group_size, static_cast<int>(added.cases.size()));
    for (StudyCase& each : added.cases) each.factors = {{std::string(workload_key), each.name}};
  }
  for (Group& group : run.groups)
    all.groups.push_back({first + group.experiment, std::move(group.result)});
  for (Failure& each : run.failures)
    all.failures.push_back({first + each.experiment, each.name, each.message});
}

}  // namespace perclock::internal
