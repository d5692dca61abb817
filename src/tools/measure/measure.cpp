#include "tools/common/command.hpp"

namespace perclock::internal {
namespace {

void add_measure_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "measure", "Time, cycles, clock and energy of one workload");
  add_words(command, "workload", invocation.workloads, "The workload");
  add_common_flags(command, invocation);
  set_footer(command, workload_help() + R"(
On a GPU the default regime is sustained, which takes a second, or under 10 s at the power limit.

Examples:
  perclock measure gemm,dtype=bf16,shape=4096x4096x8192
  perclock measure py,file=bench.py,fn=make,m=16
  perclock measure read,bytes=1GB --json read.json
  perclock measure gemm,dtype=f64,shape=256 --device host --budget 0.5s)");
  on_parsed(command, [&invocation] { invocation.request.job = Job::measure; });
}

void add_compare_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      add_command(app, "compare", "Which workload is faster, and was it cycles or the clock?");
  add_words(command, "workloads", invocation.workloads, "2 to 64; the first is the baseline");
  add_common_flags(command, invocation);
  set_footer(command, workload_help() + R"(
On a GPU both regimes run by default. They take a second a case, or 12 s at the power limit.

Examples:
  perclock compare gemm,algo=0 gemm,algo=1
  perclock compare gemm,operands=normal gemm,operands=zeros:0.9 --json operands.json
  perclock compare gemm,layout=nt gemm,layout=nn --regime interleaved --budget 0.3s
  perclock compare so,path=old.so so,path=new.so
  perclock compare spin,steps=100000,name=old spin,steps=90000,name=new --device host)");
  on_parsed(command, [&invocation] { invocation.request.job = Job::compare; });
}

}  // namespace

Tool measure_tool() {
  return {[](CLI::App& app, Invocation& invocation) {
    add_measure_command(app, invocation);
    add_compare_command(app, invocation);
  }};
}

}  // namespace perclock::internal
