#include <CLI/CLI.hpp>
#include <memory>

#include "analysis/probe_rates.hpp"
#include "app/peak.hpp"
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/delivery.hpp"
#include "workloads/probes/code.hpp"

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

}  // namespace

void add_peak_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<PeakFlags>();
  CLI::App& command = *app.add_subcommand(
      "peak", "Ceilings per cycle: tensor-core instructions, DRAM, L2 and shared memory");
  command.add_option("probes", flags->names, "Only these, each also sustained (default: all)")
      ->type_name("");
  command.add_flag("--quick", flags->quick, "Leave the sustained runs out");
  command.add_flag("--list", flags->list,
                   "Say what is native, emulated or unsupported; run nothing");
  add_flag(command, "--arch", "ARCH", "With --list: such as sm_120a (default: the GPU's)",
           [flags](const std::string& text) { flags->arch = parse_arch(text); });
  command.add_flag("--sass", flags->sass, "With --list: compile each probe, and count its loop");
  add_device_flag(command, invocation);
  add_setting_flag(command, invocation, "--budget", "TIME",
                   "For each sustained probe (default and least: 18s)");
  add_setting_flag(command, invocation, "--seed", "N", "Seeds the operands (default 0)");
  add_output_flags(command, invocation);
  command.footer(R"(Examples:
  perclock peak --json peak.json
  perclock peak wgmma.s8 mma.bf16
  perclock peak --list --arch sm_120a
  perclock measure gemm --peak peak.json)");
  command.callback([flags, &invocation] {
    invocation.action = [flags, &invocation] {
      const Delivery delivery(invocation.outputs);
      const PeakResult result =
          (flags->list ? listed_probes : measured_probes)(*flags, invocation.request);
      delivery.deliver(listing_of(result), result.stop);
      return exit_code_of(result);
    };
  });
}

}  // namespace perclock::internal
