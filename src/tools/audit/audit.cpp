#include "tools/audit/audit.hpp"

#include <memory>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/device/cuda/cuda_device.hpp"
#include "bench/workloads/operands/generator.hpp"
#include "bench/workloads/spec.hpp"
#include "perclock/error.hpp"
#include "tools/common/command.hpp"

namespace perclock::internal {
namespace {

void add_audit_command(CLI::App& app, Invocation& invocation) {
  struct Flags {
    std::string workload = "gemm";
    std::vector<std::string> operands;
  };
  const auto flags = std::make_shared<Flags>();

  CLI::App& command = add_command(
      app, "audit", "What does this card really do? One GEMM over several operand kinds");
  add_words(command, "workload", flags->workload, "Default: gemm, which is BF16 8192³ on a GPU");
  add_list_flag(command, "--operands", "LIST",
                "Default: normal,integers,zeros:0.9,zeros; the first is the baseline",
                flags->operands, ',');
  add_common_flags(command, invocation);
  set_footer(command, workload_help() + R"(
On a GPU the default regime is sustained, and the default audit takes under a minute.

Examples:
  perclock audit
  perclock audit gemm,dtype=e4m3 --operands normal,codes,zeros
  perclock audit --device host --json audit.json)");
  on_parsed(command, [flags, &invocation] {
    plan_audit(invocation.request, flags->workload, flags->operands);
  });
}

}  // namespace

void fall_back_to_host(Request& request) {
  const Settings& settings = request.settings;
  const bool needs_gpu =
      settings.expect_clock_hz || settings.launch ||
      settings.regime.value_or(RegimeChoice::interleaved) != RegimeChoice::interleaved;
  const Known<int> gpus = count_gpus();
  if (gpus || needs_gpu) return;
  request.device = {std::nullopt};
  request.notes.push_back(
      formatted("There is no usable GPU ({}), so this measured the host's CPU.", gpus.reason()));
}

void plan_audit(Request& request, const std::string& workload, std::vector<std::string> kinds) {
  const Spec spec(workload);
  if (spec.kind() == "spin") throw InputError("audit varies operands, and spin has none");
  if (spec.has("operands") || spec.has("name")) {
    throw InputError(workload + ": audit sets operands= and name= itself; use --operands");
  }
  if (spec.has("a") && spec.has("b")) {
    throw InputError(workload + ": with both a= and b= fixed, audit has nothing to vary");
  }
  if (kinds.empty()) {
    // A GPU's speed follows the power of the operands' bits; a CPU's may fall on denormals.
    kinds = {"normal", "integers", "zeros:0.9", "zeros"};
    if (kind_of(request.device) == DeviceKind::host) kinds = {"normal", "denormal", "zeros"};
  }
  request.job = Job::audit;
  std::string varied;
  if (spec.has("a")) varied = "b=";
  if (spec.has("b")) varied = "a=";
  for (const std::string& kind : kinds) {
    request.cases.push_back(
        {formatted("{0},operands={1},name={2}{1}", workload, folded(kind), varied)});
  }
}

Tool audit_tool() { return {add_audit_command}; }

}  // namespace perclock::internal
