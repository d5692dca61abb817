#include "app/tuned_shapes.hpp"

#include <cstdlib>

#include "analysis/tuning.hpp"
#include "core/format.hpp"
#include "io/output_file.hpp"
#include "kernels/nvfp4/tuning_table.hpp"
#include "runtime/rehearsal.hpp"
#include "workloads/gemm/nvfp4_gemm.hpp"

namespace perclock::internal {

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
  nvfp4_recipe(Spec(design.workloads[0]), kind_of(request.common.device));
  check_writable(path);
  if (exists(path)) read_tuning_table(path);
}

void start_table_if_in_use(const std::filesystem::path& path) {
  const char* const in_use = std::getenv(tuning_table_variable);
  if (exists(path) || in_use == nullptr || *in_use == '\0') return;
  if (weakly_canonical(absolute(path)) == weakly_canonical(std::filesystem::absolute(in_use)))
    write_atomically(path, to_json(TuningTable{}));
}

void enter_pick(const std::filesystem::path& path, Study& study) {
  const std::optional<Pick> pick = pick_of(study);
  if (!pick) return;
  const Description& work = pick->best.its_case->description;
  const DeviceInfo& device = pick->best.result->recording.environment.device;
  const LinearProblem problem = nvfp4_problem(Spec(work.workload));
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

}  // namespace perclock::internal
