// The command, and how a tuning of `nvfp4` fills the dispatcher's table.

#include <cstdlib>

#include "base/cuda/rehearsal.hpp"
#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/analysis/tuning.hpp"
#include "kernels/fp4/tuning_table.hpp"
#include "tools/common/command.hpp"
#include "tools/workloads/fp4_gemm.hpp"

namespace perclock::internal {
namespace {

// Throws InputError unless the tuning chooses among variants alone, and the table can take its
// pick.
void check_tuning_table(const std::filesystem::path& path, const StudyRequest& request) {
  if (path == "-") throw InputError("--table takes a file, since it adds to what is there");
  const Design& design = request.designs.at(0);
  const auto is_variant = [](const Axis& axis) {
    return lowercase(trimmed(axis.key)) == "variant";
  };
  if (design.workloads.size() != 1 || Spec(design.workloads[0]).kind() != "nvfp4" ||
      !std::ranges::all_of(design.axes, is_variant))
    throw InputError(
        "--table takes the pick among the variants of one nvfp4 workload; run it once for each "
        "shape");
  fp4_recipe(Spec(design.workloads[0]), kind_of(request.common.device));
  check_writable(path);
  if (exists(path)) read_tuning_table(path);
}

// The dispatcher may already be told to read a table that does not exist yet.
void start_table_if_in_use(const std::filesystem::path& path) {
  const char* const in_use = std::getenv(tuning_table_variable);
  if (exists(path) || in_use == nullptr || *in_use == '\0') return;
  if (weakly_canonical(absolute(path)) == weakly_canonical(std::filesystem::absolute(in_use)))
    write_atomically(path, to_json(TuningTable{}));
}

// Enters the tuning's pick, if it has one, and notes that in the study.
void enter_pick(const std::filesystem::path& path, Study& study) {
  const std::optional<Pick> pick = pick_of(study);
  if (!pick) return;
  const Description& work = pick->best.its_case->description;
  const DeviceInfo& device = pick->best.result->recording.environment.device;
  const LinearProblem problem = fp4_problem(Spec(work.workload));
  const auto& variant = std::get<std::string>(work.configuration.at("variant"));
  const int capability =
      is_rehearsal() ? rehearsed_limits.compute_capability : *device.compute_capability;

  TuningTable table = exists(path) ? read_tuning_table(path) : TuningTable{};
  enter(table, {formatted("sm_{}", capability), problem.is_w4a4(), problem.m, problem.n, problem.k,
                parse_name<Variant>("variant", variant), device.name});
  write_atomically(path, to_json(table));
  study.notes.push_back(
      formatted("{} now has {} for this shape. The dispatcher reads the table that {} names.",
                in_quotes(path.string()), variant, tuning_table_variable));
}

void add_tune_command(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      add_command(app, "tune", "Which candidate is best, with its power taken into account?");
  add_design_flags(command, invocation, Job::tune);
  add_flag(command, "--objective", "WHAT", "time (default) or energy, for one call",
           [&invocation](const std::string& text) {
             invocation.study.objective = parse_name<Objective>("objective", text);
           });
  add_flag(command, "--table", "FILE", "Enter the best variant of an nvfp4 in this tuning table",
           [&invocation](const std::string& path) {
             invocation.check_study = [path, &invocation] {
               check_tuning_table(path, invocation.study);
             };
             invocation.before_study = [path] { start_table_if_in_use(path); };
             invocation.after_study = [path](Study& study) { enter_pick(path, study); };
             invocation.inputs.push_back(path);
           });
  add_common_flags(command, invocation);
  set_footer(command, workload_help() + R"(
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

}  // namespace

Tool tune_tool() { return {add_tune_command}; }

}  // namespace perclock::internal
