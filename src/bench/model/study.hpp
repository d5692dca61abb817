#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/text.hpp"
#include "bench/model/method.hpp"
#include "bench/model/result.hpp"
#include "bench/model/settings.hpp"

namespace perclock::internal {

/// The key of the factor whose values name whole workloads or candidates.
inline constexpr std::string_view workload_key = "workload";

/// One of the things that an experiment varies, at the value that a case has.
struct Factor {
  std::string key;
  std::string value;
};

struct StudyCase {
  std::string name;
  std::optional<std::string> workload;  ///< empty for a callable
  std::vector<Factor> factors;
  std::optional<double> window_s;
  std::optional<std::string> file_fingerprint;  ///< of a plug-in or a script
};

/// Cases that answer one question. They run a few at a time, and each such group holds the
/// baseline, so that every ratio is between cases that ran together.
struct Experiment {
  std::string name;
  std::vector<StudyCase> cases;  ///< the baseline is the first that has not failed
  Settings settings;             ///< its budget is for all its groups together
  bool cache_given = false;
  int group_size = default_group_size;  ///< with the baseline
  std::vector<Factor> size;             ///< if it is one run of several that differ only in these
};

/// One run of a study.
struct Group {
  std::size_t experiment = 0;
  Result result;
};

struct Failure {
  std::size_t experiment = 0;
  std::string name;
  std::string message;
};

/// What a job found. A job of a single run is a study with one group, so that reports have one
/// thing to read.
struct Study {
  Job job = Job::sweep;
  std::string name;
  std::optional<Objective> objective;  ///< of a tuning
  std::vector<Experiment> experiments;
  std::vector<Group> groups;  ///< in run order
  std::vector<Failure> failures;
  std::vector<std::string> notes;
  std::optional<Stop> stop;
};

// The first and the last experiment of a tuning.
inline constexpr std::size_t screening = 0;
inline constexpr const char* confirming_name = "confirm";

inline Study study_of(Result result) {
  Study study{.job = result.recording.job, .experiments = {{}}, .stop = result.recording.stop};
  for (const Case& each : result.recording.cases) study.experiments[0].cases.push_back({each.name});
  study.groups.push_back({0, std::move(result)});
  return study;
}

/// "m=16,n=4096".
inline std::string terms_of(const std::vector<Factor>& factors) {
  std::vector<std::string> terms;
  for (const auto& [key, value] : factors) terms.push_back(key + "=" + value);
  return joined(terms, ",");
}

/// Whether it is one measurement or comparison, repeated at several sizes.
inline bool is_over_sizes(const Study& study) {
  return study.job == Job::sweep && !study.experiments.empty() &&
         !study.experiments[0].size.empty();
}

/// Adds a single run to such a study.
inline void add_size(Study& study, const std::vector<Factor>& size, Result result) {
  const Recording& run = result.recording;
  study.stop = run.stop;
  if (run.cases.empty()) return;
  Experiment experiment{.name = terms_of(size),
                        .settings = run.settings,
                        .group_size = std::max(2, static_cast<int>(run.cases.size())),
                        .size = size};
  for (const Case& each : run.cases) {
    experiment.cases.push_back({.name = each.name, .factors = size});
    experiment.cases.back().factors.push_back({std::string(workload_key), each.name});
  }
  study.groups.push_back({study.experiments.size(), std::move(result)});
  study.experiments.push_back(std::move(experiment));
}

inline std::string title_of(const Study& study, std::size_t experiment) {
  const std::string& name = study.experiments.at(experiment).name;
  if (!study.experiments[experiment].size.empty()) return name;
  if (name.empty()) return "Experiment " + std::to_string(experiment + 1);
  const bool is_test_id = name.find("::") != std::string::npos;
  return is_test_id ? name : uppercase(name.substr(0, 1)) + name.substr(1);
}

/// The key that matches a case with the same case in another run.
inline std::string full_name(const Study& study, std::size_t experiment, const std::string& name) {
  const std::string& own = study.experiments[experiment].name;
  if (own.empty() && study.experiments.size() == 1) return name;
  return (own.empty() ? title_of(study, experiment) : own) + ": " + name;
}

/// The study's own notes and its groups', each once.
inline std::vector<std::string> notes_of(const Study& study) {
  std::vector<std::string> notes = study.notes;
  for (const Group& group : study.groups) {
    for (const std::string& note : group.result.recording.notes) {
      if (std::ranges::count(notes, note) == 0) notes.push_back(note);
    }
  }
  return notes;
}

// An experiment as the user writes it down, on the command line, in a program or in a study file.

/// A study file's string or float, whose type is lost in the text that names its cases.
using TypedValue = std::variant<std::monostate, std::string, double>;

struct Axis {
  std::string key;
  std::vector<std::string> values;
  std::string origin;             ///< such as "study.toml, line 7: ", to start an error with
  std::vector<TypedValue> typed;  ///< one for each value, or none at all
};

struct Design {
  std::string name;
  std::vector<std::string> workloads;  ///< none if a program makes each case's callable
  std::string origin;                  ///< of the workloads
  std::string own_origin;              ///< of the whole
  std::filesystem::path folder;        ///< what their paths are relative to
  std::vector<Axis> axes;
  Settings settings;
  bool cache_given = false;
  int group_size = default_group_size;

  // It is left out on other devices. The host counts as 0.
  std::uint64_t min_gpu_memory = 0;
  std::uint64_t max_gpu_memory = std::numeric_limits<std::uint64_t>::max();
};

}  // namespace perclock::internal
