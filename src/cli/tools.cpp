#include "cli/tools.hpp"

#include "bench/workloads/extensions.hpp"
#include "tools/common/stored.hpp"

// Declares and calls a tool's function, so that a new tool is one line here.
#define TOOL(function)      \
  [] {                      \
    extern Tool function(); \
    return function();      \
  }()

namespace perclock::internal {

const std::vector<Tool>& tools() {
  // clang-format off
  static const std::vector<Tool> all{
      TOOL(audit_tool),
      TOOL(measure_tool),
      TOOL(study_tool),
      TOOL(tune_tool),
      TOOL(judge_tool),
      TOOL(peak_tool),
      TOOL(devices_tool),
      TOOL(stalls_tool),
      TOOL(inspect_tool),
      TOOL(convert_tool),
      TOOL(report_tool),
      TOOL(diff_tool),
      TOOL(fleet_tool),
      TOOL(kernel_workloads),
  };
  // clang-format on
  return all;
}

std::vector<WorkloadKind> added_workload_kinds() {
  std::vector<WorkloadKind> kinds;
  for (const Tool& tool : tools()) std::ranges::copy(tool.workloads, std::back_inserter(kinds));
  return kinds;
}

std::optional<Listing> read_tool_file(JsonNode file) {
  for (const Tool& tool : tools()) {
    if (!tool.format || !is_version_of(file, tool.format->schema)) continue;
    expect_schema(file, tool.format->schema);
    return tool.format->read(file);
  }
  return std::nullopt;
}

}  // namespace perclock::internal
