#include "tools/common/command.hpp"

#include <filesystem>
#include <memory>

#include "bench/run/launcher.hpp"
#include "tools/study/study_file.hpp"

namespace perclock::internal {
namespace {

// Flags override the file, and drop any of its settings that would conflict with them.
void lay_flags_over(Design& design, const Invocation& invocation, double budget_share) {
  const Settings& flags = invocation.request.settings;
  if (flags.budget_s || flags.calls)
    design.settings.budget_s = design.settings.calls = std::nullopt;
  for (const auto& [key, text] : invocation.settings) apply_setting(design.settings, key, text);
  if (flags.budget_s) design.settings.budget_s = *flags.budget_s * budget_share;
  design.cache_given |= invocation.request.cache_given;
}

void plan_run_command(Invocation& invocation, const std::string& source) {
  if (invocation.resume && invocation.dry_run) throw InputError("--dry-run excludes --resume");
  if (source.empty())
    throw InputError("run takes a study file, or one of " + joined(ready_studies, ", "));
  StudyFile file = load_study_file(source);
  invocation.request.job = Job::run;
  if (!invocation.device_given && !file.device.empty()) {
    try {
      invocation.request.device = parse_device(file.device);
      // Bare "cuda" leaves each rank its local GPU.
      invocation.device_given = lowercase(trimmed(file.device)) != "cuda";
    } catch (const InputError& error) {
      throw InputError(source + ": device: " + error.what());
    }
  }
  for (Design& design : file.designs) {
    const auto runs_beside = [&](const Design& other) {
      return other.min_gpu_memory <= design.max_gpu_memory &&
             design.min_gpu_memory <= other.max_gpu_memory;
    };
    lay_flags_over(
        design, invocation,
        1 / std::max(1.0, static_cast<double>(std::ranges::count_if(file.designs, runs_beside))));
  }
  invocation.study.name = file.name;
  invocation.study.designs = file.designs;
  invocation.description = file.description;
  if (!invocation.progress_path)
    invocation.progress_path = std::filesystem::path(source).stem().string() +
                               (this_rank().value_or(Rank{}).count > 1 ? "-{rank}" : "") +
                               ".progress";
  invocation.inputs.insert(invocation.inputs.end(), {source, *invocation.progress_path});
}

void add_sweep_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(
      app, "sweep", "Which factor matters, and does it act through cycles or the clock?");
  add_design_flags(command, invocation, Job::sweep);
  add_common_flags(command, invocation);
  set_footer(command, workload_help() + R"(
Any of a workload's keys can be varied. So can window, the time for which a case runs after idling;
alone it stands for window=1ms,10ms,100ms,1s,10s. On a GPU a sweep is sustained, at about 15 s a case.

Examples:
  perclock sweep gemm --over operands=normal,zeros:0.9,zeros --html operands.html
  perclock sweep gemm --over dtype=bf16,e4m3 --over shape=2048,8192 --dry-run
  perclock sweep gemm --over window
  perclock sweep gemm --over layout=nt,nn --device host --budget 0.2s)");
}

void add_run_command(CLI::App& app, Invocation& invocation) {
  const auto source = std::make_shared<std::string>();
  CLI::App& command =
      add_command(app, "run", "A study that is written down: a TOML file, or a ready one");
  add_words(command, "study", *source, "A file, or the name of a ready study");
  add_switch(command, "--dry-run", invocation.dry_run,
             "List the cases and the expected time, and run none");
  add_switch(command, "--resume", invocation.resume, "Go on with a study that was cut short");
  add_flag(command, "--progress", "FILE",
           "Where to keep finished cases meanwhile (default: STUDY.progress, here)",
           [&invocation](const std::string& path) { invocation.progress_path = path; });
  add_common_flags(command, invocation);
  set_footer(command, R"(Ready studies:
  operands   one GEMM over eight kinds of values, and with one sparse operand at a time
  window     one GEMM over windows from 1 ms to 10 s after idling
  order      one GEMM against itself, in a fixed order and in a balanced one
  grouped    a grouped GEMM against a dense one, with normal and with zero weights
  shapes     throughput per MHz, by shape
  nvfp4      the NVFP4 dispatcher against its variants and cuBLAS, on eight shapes
  nvfp4-operands   the study of operands, on the NVFP4 GEMM
  lossless   what bounds the lossless matvec: the kernel against its ablations

A study file:
  workload = "gemm,dtype=bf16"
  over.shape = [2048, 8192]
  over.operands = ["normal", "zeros"]

Examples:
  perclock run operands --html operands.html
  perclock run window --dry-run
  perclock run order --resume)");
  on_parsed(command, [source, &invocation] { plan_run_command(invocation, *source); });
}

}  // namespace

Tool study_tool() {
  return {[](CLI::App& app, Invocation& invocation) {
    add_sweep_command(app, invocation);
    add_run_command(app, invocation);
  }};
}

}  // namespace perclock::internal
