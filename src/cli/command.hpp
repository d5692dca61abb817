#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "app/conductor.hpp"
#include "cli/exit_code.hpp"
#include "io/report.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): CLI11's name
namespace CLI {
class App;
}

namespace perclock::internal {

/// What the command line asked for. Flags write into it as they are parsed.
struct Invocation {
  Request request;
  std::vector<std::string> workloads;
  bool device_given = false;
  bool all_devices = false;
  std::vector<std::pair<std::string, std::string>> settings;  ///< as given, to lay over a study's
  std::map<Format, std::string> outputs;                      ///< "-" is standard output

  // For a study.
  StudyRequest study;  ///< its `common` is completed from `request`
  std::string description;
  std::vector<std::string> inputs;           ///< files that no output may replace
  std::optional<std::string> progress_path;  ///< without one, it cannot be resumed
  std::optional<std::string> peak_path;
  std::optional<std::string> table_path;  ///< for the pick of a tuning
  bool resume = false;
  bool dry_run = false;

  /// For a command that times no cases.
  std::function<ExitCode()> action;
};

/// A flag with one value. An InputError from `store` gains the flag and the value in front.
void add_flag(CLI::App& app, const char* flag, const char* value, const char* help,
              const std::function<void(const std::string&)>& store);

void add_device_flag(CLI::App& app, Invocation& invocation,
                     const char* help = "cuda:N (default cuda:0), or a GPU's UUID");
void add_setting_flag(CLI::App& app, Invocation& invocation, const char* flag, const char* value,
                      const char* help);
void add_output_flag(CLI::App& app, Invocation& invocation, const char* flag, Format format,
                     const char* help);
void add_output_flags(CLI::App& app, Invocation& invocation);

/// The flags that every measuring command takes.
void add_common_flags(CLI::App& app, Invocation& invocation);

/// The workloads and --over, for a command that makes one design of them.
void add_design_flags(CLI::App& app, Invocation& invocation, Job job);

// One file for each command. It completes the request once all flags are read.
void add_audit_command(CLI::App& app, Invocation& invocation);
void add_measure_command(CLI::App& app, Invocation& invocation);
void add_compare_command(CLI::App& app, Invocation& invocation);
void add_sweep_command(CLI::App& app, Invocation& invocation);
void add_run_command(CLI::App& app, Invocation& invocation);
void add_tune_command(CLI::App& app, Invocation& invocation);
void add_peak_command(CLI::App& app, Invocation& invocation);
void add_devices_command(CLI::App& app, Invocation& invocation);
void add_stalls_command(CLI::App& app, Invocation& invocation);
void add_inspect_command(CLI::App& app, Invocation& invocation);
void add_report_command(CLI::App& app, Invocation& invocation);
void add_diff_command(CLI::App& app, Invocation& invocation);

/// The workload syntax, for the end of a command's help.
extern const char* const workload_help;

}  // namespace perclock::internal
