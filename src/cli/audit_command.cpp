#include <CLI/CLI.hpp>
#include <memory>

#include "app/audit.hpp"
#include "cli/command.hpp"

namespace perclock::internal {

void add_audit_command(CLI::App& app, Invocation& invocation) {
  struct Flags {
    std::string workload = "gemm";
    std::vector<std::string> operands;
  };
  const auto flags = std::make_shared<Flags>();

  CLI::App& command = *app.add_subcommand(
      "audit", "What does this card really do? One GEMM over several operand kinds");
  command.add_option("workload", flags->workload, "Default: gemm, which is BF16 8192³ on a GPU")
      ->type_name("");
  command
      .add_option("--operands", flags->operands,
                  "Default: normal,integers,zeros:0.9,zeros; the first is the baseline")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_common_flags(command, invocation);
  command.footer(std::string(workload_help) + R"(
On a GPU the default regime is sustained, and the default audit takes under a minute.

Examples:
  perclock audit
  perclock audit gemm,dtype=e4m3 --operands normal,codes,zeros
  perclock audit --device host --json audit.json)");
  command.callback(
      [flags, &invocation] { plan_audit(invocation.request, flags->workload, flags->operands); });
}

}  // namespace perclock::internal
