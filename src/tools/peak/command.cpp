#include "tools/common/command.hpp"

#include <memory>

#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/peak/peak.hpp"
#include "tools/peak/probes/code.hpp"
#include "tools/peak/probes/mma.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {
namespace {

struct PeakFlags {
  std::vector<std::string> names;
  bool list = false;
  bool sass = false;
  bool quick = false;
  std::optional<Arch> arch;
};

PeakResult listed_probes(const PeakFlags& flags, const Request& request) {
  if (flags.arch) return list_probes(flags.names, *flags.arch, flags.sass);
  if (!request.device.gpu || !count_gpus())
    throw InputError("with no GPU, --list needs an architecture, such as --arch sm_120a");
  const std::unique_ptr<Device> device = open_device(request.device);
  return list_probes(flags.names, current_arch(), flags.sass);
}

PeakResult measured_probes(const PeakFlags& flags, const Request& request) {
  if (flags.arch || flags.sass)
    throw InputError(
        "--arch and --sass go with --list; a run takes the card's own, and counts its SASS");
  catch_stop_signals();
  ProgressLine progress;
  std::string step;
  return run_peak({request, flags.names, !flags.quick,
                   [&](const std::string& now) { progress.update(step = now); }},
                  {.on_progress = [&](const Recording& /*so_far*/) { progress.update(step); },
                   .stop_requested = stop_signal_caught});
}

ExitCode exit_code_of(const PeakResult& result) {
  if (result.stop) return internal::exit_code_of(*result.stop);
  const auto is_false = [](const ProbeResult& each) { return !each.is_control && defect_of(each); };
  const auto is_wrong = [](const Result& each) {
    return has_finding(each, FindingCode::wrong_output);
  };
  const auto misread = [](const MemoryProbe& each) { return each.check.wrong > 0; };
  return std::ranges::any_of(result.probes, is_false) ||
                 std::ranges::any_of(result.memory, misread) ||
                 std::ranges::any_of(result.sustained, is_wrong)
             ? ExitCode::failed_check
             : ExitCode::done;
}

void add_peak_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<PeakFlags>();
  CLI::App& command = add_command(
      app, "peak", "Ceilings per cycle: tensor-core instructions, DRAM, L2 and shared memory");
  add_words(command, "probes", flags->names, "Only these, each also sustained (default: all)");
  add_switch(command, "--quick", flags->quick, "Leave the sustained runs out");
  add_switch(command, "--list", flags->list,
             "Say what is native, emulated or unsupported; run nothing");
  add_flag(command, "--arch", "ARCH", "With --list: such as sm_120a (default: the GPU's)",
           [flags](const std::string& text) { flags->arch = parse_arch(text); });
  add_switch(command, "--sass", flags->sass, "With --list: compile each probe, and count its loop");
  add_device_flag(command, invocation);
  add_setting_flag(command, invocation, "budget",
                   "For each sustained probe (default and least: 18s)");
  add_setting_flag(command, invocation, "seed", "Seeds the operands (default 0)");
  add_output_flags(command, invocation);
  set_footer(command, R"(Examples:
  perclock peak --json peak.json
  perclock peak wgmma.s8 mma.bf16
  perclock peak --list --arch sm_120a
  perclock measure gemm --peak peak.json)");
  set_action(command, invocation, [flags, &invocation] {
    const OutputWriter writer(invocation.outputs);
    const PeakResult result =
        (flags->list ? listed_probes : measured_probes)(*flags, invocation.request);
    writer.write(listing_of(result), result.stop);
    return exit_code_of(result);
  });
}

}  // namespace

Tool peak_tool() {
  return {add_peak_command,
          StoredFormat{peak_schema, read_peak_file},
          {{"mma", "op=PROBE (see peak --list)  warps=8  chains=4  trips=1000  operands=|a=|b=KIND",
            mma_recipe}}};
}

}  // namespace perclock::internal
