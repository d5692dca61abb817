#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bench/analysis/tuning.hpp"
#include "bench/model/study.hpp"
#include "bench/report/report.hpp"
#include "bench/run/study_runner.hpp"
#include "bench/workloads/catalog.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): CLI11's name
namespace CLI {
class App;
}

namespace perclock::internal {

enum class ExitCode : std::uint8_t {
  done = 0,
  failed_check = 1,  ///< a wrong output, or a regression
  bad_input = 2,
  environment_failed = 3,
  interrupted = 130,
};

inline ExitCode exit_code_of(const Stop& stop) {
  return stop.cause == Stop::Cause::failed ? ExitCode::environment_failed : ExitCode::interrupted;
}

inline ExitCode exit_code_of(const Study& study) {
  if (study.stop) return exit_code_of(*study.stop);
  // A tuning expects some candidates to be wrong, and drops them.
  if (study.job == Job::tune) return pick_of(study) ? ExitCode::done : ExitCode::environment_failed;
  const auto is_wrong = [](const Group& each) {
    return has_finding(each.result, FindingCode::wrong_output);
  };
  if (std::ranges::any_of(study.groups, is_wrong)) return ExitCode::failed_check;
  return study.groups.empty() ? ExitCode::environment_failed : ExitCode::done;
}

struct JudgeRequest {
  std::vector<std::string> files;              ///< the problem, and then the submissions
  std::map<std::string, std::string> options;  ///< perclock.judge's, as they were typed
};

/// Returns a judgement's JSON. Only a process that holds Python has one.
using PythonJudge = std::function<std::string(const JudgeRequest&)>;

/// What the command line asked for. Flags write into it as they are parsed.
struct Invocation {
  Request request;
  PythonJudge judge;
  std::vector<std::string> workloads;
  bool device_given = false;
  bool all_devices = false;
  bool details = false;
  std::vector<std::pair<std::string, std::string>> settings;  ///< as given, to lay over a study's
  std::map<Format, std::string> outputs;                      ///< "-" is standard output

  // For a study.
  StudyRequest study;  ///< its `common` is completed from `request`
  std::string description;
  std::vector<std::string> inputs;           ///< files that no output may replace
  std::optional<std::string> progress_path;  ///< without one, it cannot be resumed
  std::optional<std::string> peak_path;
  bool resume = false;
  bool dry_run = false;
  std::function<void()> check_study = [] {};   ///< before anything is written
  std::function<void()> before_study = [] {};  ///< unless it is a dry run
  std::function<void(Study&)> after_study = [](Study& /*study*/) {};

  /// For a command that times no cases.
  std::function<ExitCode()> action;
};

// These wrappers keep CLI11, which is slow to compile, out of the tools.

CLI::App& add_command(CLI::App& app, const char* name, const char* summary);
void set_footer(CLI::App& command, const std::string& text);

/// Positional arguments.
void add_words(CLI::App& command, const char* name, std::string& word, const char* help);
void add_words(CLI::App& command, const char* name, std::vector<std::string>& words,
               const char* help);

/// Without help it is hidden.
void add_switch(CLI::App& command, const char* flag, bool& is_set, const char* help);

/// A flag with one value. An InputError from `store` gains the flag and the value in front.
void add_flag(CLI::App& app, const char* flag, const char* value, const char* help,
              const std::function<void(const std::string&)>& store);

/// A flag that may be repeated. With a delimiter, each value is a list.
void add_list_flag(CLI::App& command, const char* flag, const char* value, const char* help,
                   std::vector<std::string>& values, char delimiter = '\0');

/// For a command that times cases: completes the request, once all flags are read.
void on_parsed(CLI::App& command, const std::function<void()>& complete);

/// For any other command.
void set_action(CLI::App& command, Invocation& invocation, const std::function<ExitCode()>& action);

void add_device_flag(CLI::App& app, Invocation& invocation,
                     const char* help = "cuda:N (default cuda:0), or a GPU's UUID");
/// Of `setting_keys`. By default it has the setting's own help.
void add_setting_flag(CLI::App& app, Invocation& invocation, const char* key,
                      const char* help = nullptr);
void add_output_flag(CLI::App& app, Invocation& invocation, const char* flag, Format format,
                     const char* help);
void add_details_switch(CLI::App& app, bool& details);
void add_output_flags(CLI::App& app, Invocation& invocation);

/// The flags that every measuring command takes.
void add_common_flags(CLI::App& app, Invocation& invocation);

/// The workloads and --over, for a command that makes one design of them.
void add_design_flags(CLI::App& app, Invocation& invocation, Job job);

/// The workload syntax, for the end of a command's help.
std::string workload_help();

/// A format of file that a tool writes, and `report` reads.
struct StoredFormat {
  std::string_view schema;
  Listing (*read)(const JsonNode&);
};

/// All that the rest of the program knows of a tool. cli/tools.cpp lists them.
struct Tool {
  void (*add_commands)(CLI::App&, Invocation&) = nullptr;
  std::optional<StoredFormat> format;
  std::vector<WorkloadKind> workloads;
};

}  // namespace perclock::internal
