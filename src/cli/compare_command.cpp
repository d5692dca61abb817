#include <CLI/CLI.hpp>

#include "cli/command.hpp"

namespace perclock::internal {

void add_compare_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      *app.add_subcommand("compare", "Which workload is faster, and was it cycles or the clock?");
  command.add_option("workloads", invocation.workloads, "2 to 64; the first is the baseline")
      ->type_name("");
  add_common_flags(command, invocation);
  command.footer(std::string(workload_help) + R"(
On a GPU both regimes run by default. Sustained takes about 12 s a case, interleaved under 3 s.

Examples:
  perclock compare gemm,algo=0 gemm,algo=1
  perclock compare gemm,operands=normal gemm,operands=zeros:0.9 --json operands.json
  perclock compare gemm,layout=nt gemm,layout=nn --regime interleaved --budget 0.3s
  perclock compare so,path=old.so so,path=new.so
  perclock compare spin,steps=100000,name=old spin,steps=90000,name=new --device host)");
  command.callback([&invocation] { invocation.request.job = Job::compare; });
}

}  // namespace perclock::internal
