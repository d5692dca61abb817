#include <CLI/CLI.hpp>

#include "cli/command.hpp"

namespace perclock::internal {

void add_measure_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      *app.add_subcommand("measure", "Time, cycles, clock and energy of one workload");
  command.add_option("workload", invocation.workloads, "The workload")->type_name("");
  add_common_flags(command, invocation);
  command.footer(std::string(workload_help) + R"(
On a GPU the default regime is sustained, which takes about 20 s.

Examples:
  perclock measure gemm,dtype=bf16,shape=4096x4096x8192
  perclock measure py,file=bench.py,fn=make,m=16
  perclock measure read,bytes=1GB --json read.json
  perclock measure gemm,dtype=f64,shape=256 --device host --budget 0.5s)");
  command.callback([&invocation] { invocation.request.job = Job::measure; });
}

}  // namespace perclock::internal
