#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "app/job.hpp"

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
  std::optional<std::string> json_path;
};

/// The flags that every measuring command takes.
void add_common_flags(CLI::App& app, Invocation& invocation);

// One file for each command. It completes the request once all flags are read.
void add_audit_command(CLI::App& app, Invocation& invocation);
void add_measure_command(CLI::App& app, Invocation& invocation);
void add_compare_command(CLI::App& app, Invocation& invocation);

/// The workload syntax, for the end of a command's help.
extern const char* const workload_help;

}  // namespace perclock::internal
