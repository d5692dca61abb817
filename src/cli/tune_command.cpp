#include <CLI/CLI.hpp>

#include "cli/command.hpp"

namespace perclock::internal {

void add_tune_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      *app.add_subcommand("tune", "Which candidate is best, with its power taken into account?");
  add_design_flags(command, invocation, Job::tune);
  add_flag(command, "--objective", "WHAT", "time (default) or energy, for one call",
           [&invocation](const std::string& text) {
             invocation.study.objective = parse_name<Objective>("objective", text);
           });
  add_flag(command, "--table", "FILE", "Enter the best variant of an nvfp4 in this tuning table",
           [&invocation](const std::string& path) {
             invocation.table_path = path;
             invocation.inputs.push_back(path);
           });
  add_common_flags(command, invocation);
  command.footer(std::string(workload_help) + R"(
A lone gemm stands for all the algorithms that cuBLASLt ranks for it, and a lone nvfp4 for its
variants. The candidates are screened interleaved, the best few are run sustained, and the winner is
measured afresh.

Examples:
  perclock tune gemm,dtype=bf16,shape=8192
  perclock tune gemm,shape=4096 --objective energy
  perclock tune nvfp4,shape=16x4096x4096 --regime interleaved --table mine.json
  perclock tune so,path=old.so so,path=new.so
  perclock tune spin --over steps=3000,1000,2000 --device host --budget 0.3s)");
}

}  // namespace perclock::internal
