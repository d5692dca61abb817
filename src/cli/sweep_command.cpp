#include <CLI/CLI.hpp>

#include "cli/command.hpp"

namespace perclock::internal {

void add_sweep_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command = *app.add_subcommand(
      "sweep", "Which factor matters, and does it act through cycles or the clock?");
  add_design_flags(command, invocation, Job::sweep);
  add_common_flags(command, invocation);
  command.footer(std::string(workload_help) + R"(
Any of a workload's keys can be varied. So can window, the time for which a case runs after idling;
alone it stands for window=1ms,10ms,100ms,1s,10s. On a GPU a sweep is sustained, at about 15 s a case.

Examples:
  perclock sweep gemm --over operands=normal,zeros:0.9,zeros --html operands.html
  perclock sweep gemm --over dtype=bf16,e4m3 --over shape=2048,8192 --dry-run
  perclock sweep gemm --over window
  perclock sweep gemm --over layout=nt,nn --device host --budget 0.2s)");
}

}  // namespace perclock::internal
