#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "app/launcher.hpp"
#include "cli/command.hpp"
#include "io/study_file.hpp"

namespace perclock::internal {
namespace {

// Flags come before the file, and push aside what would clash with them.
void lay_flags_over(Design& design, const Invocation& invocation, double budget_share) {
  const Settings& flags = invocation.request.settings;
  if (flags.budget_s || flags.calls)
    design.settings.budget_s = design.settings.calls = std::nullopt;
  for (const auto& [key, text] : invocation.settings) apply_setting(design.settings, key, text);
  if (flags.budget_s) design.settings.budget_s = *flags.budget_s * budget_share;
  design.cache_given |= invocation.request.cache_given;
}

void plan_run_command(Invocation& invocation, const std::string& source) {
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

}  // namespace

void add_run_command(CLI::App& app, Invocation& invocation) {
  const auto source = std::make_shared<std::string>();
  CLI::App& command =
      *app.add_subcommand("run", "A study that is written down: a TOML file, or a ready one");
  command.add_option("study", *source, "A file, or the name of a ready study")->type_name("");
  command.add_flag("--dry-run", invocation.dry_run,
                   "List the cases and the expected time, and run none");
  command.add_flag("--resume", invocation.resume, "Go on with a study that was cut short")
      ->excludes("--dry-run");
  add_flag(command, "--progress", "FILE",
           "Where to keep finished cases meanwhile (default: STUDY.progress, here)",
           [&invocation](const std::string& path) { invocation.progress_path = path; });
  add_common_flags(command, invocation);
  command.footer(R"(Ready studies:
  operands   one GEMM over eight kinds of values, and with one sparse operand at a time
  window     one GEMM over windows from 1 ms to 10 s after idling
  order      one GEMM against itself, in a fixed order and in a balanced one
  grouped    a grouped GEMM against a dense one, with normal and with zero weights
  shapes     throughput per MHz, by shape
  nvfp4      the NVFP4 dispatcher against its variants and cuBLAS, on eight shapes
  nvfp4-operands   the study of operands, on the NVFP4 GEMM
  lossless   what bounds the lossless matvec: the kernel against its knockouts

A study file:
  workload = "gemm,dtype=bf16"
  over.shape = [2048, 8192]
  over.operands = ["normal", "zeros"]

Examples:
  perclock run operands --html operands.html
  perclock run window --dry-run
  perclock run order --resume)");
  command.callback([source, &invocation] { plan_run_command(invocation, *source); });
}

}  // namespace perclock::internal
