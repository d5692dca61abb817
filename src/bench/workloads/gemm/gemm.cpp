#include "bench/workloads/gemm/gemm.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/workloads/gemm/algorithm.hpp"
#include "bench/workloads/gemm/backends.hpp"
#include "bench/workloads/gemm/problem_spec.hpp"
#include "bench/workloads/gemm/scaling.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(GroupedVariant, loop, single)

namespace {

DType parse_dtype(std::string_view text, DeviceKind device) {
  const DType dtype = parse_name_among("type", text,
                                       {DType::bf16, DType::f16, DType::tf32, DType::f32,
                                        DType::f64, DType::e4m3, DType::e2m1, DType::int8});
  if (device == DeviceKind::host && dtype != DType::f32 && dtype != DType::f64) {
    throw InputError("this type needs a GPU; the host has f32 and f64");
  }
  return dtype;
}

// A type of 4 bits has one scaling, and the others one type.
std::pair<DType, Scaling> read_type(const Spec& spec, DeviceKind device) {
  const bool is_fp4 = spec.get("dtype", "", lowercase) == "e2m1";
  const Scaling scaling =
      spec.get("scaling", is_fp4 ? "nvfp4" : "none", [&](std::string_view text) {
        const auto chosen = parse_name<Scaling>("scaling", text);
        if (chosen == Scaling::mxfp4) throw InputError("cuBLASLt has none; use the workload mxfp4");
        if (chosen != Scaling::none && device == DeviceKind::host)
          throw InputError("it is cuBLASLt's, and needs a GPU");
        return chosen;
      });
  const DType scaled = scaling == Scaling::nvfp4 ? DType::e2m1 : DType::e4m3;
  const std::string_view usual = device == DeviceKind::cuda ? "bf16" : "f32";
  const DType dtype = spec.get(
      "dtype", scaling == Scaling::none ? usual : name_of(scaled), [&](std::string_view text) {
        const DType chosen = parse_dtype(text, device);
        if (scaling == Scaling::none ? !is_fp4 : chosen == scaled) return chosen;
        throw InputError("e2m1 goes with scaling=nvfp4, and e4m3 with row, block and mxfp8");
      });
  return {dtype, scaling};
}

void check_scaling(const GemmProblem& problem) {
  if (problem.scaling == Scaling::none) {
    if (problem.scales) throw InputError("scales= goes with scaling=");
    return;
  }
  if (problem.layout != Layout::nt) throw InputError("scales run along K, so the layout is nt");
  for (const Side side : {Side::a, Side::b}) std::ignore = ScaledOperand(problem, side);
}

GemmProblem read_gemm(const Spec& spec, const RecipeTarget& target) {
  spec.allow_only({"dtype", "accumulate", "shape", "layout", "operands", "a", "b", "scaling",
                   "scales", "algo", "workspace"});
  GemmProblem problem =
      read_problem(spec, read_type(spec, target.kind), std::to_string(target.gemm_size()));
  check_scaling(problem);
  return problem;
}

std::uint64_t workspace_of(const Spec& spec) { return spec.get("workspace", "32MiB", parse_bytes); }

constexpr std::uint64_t most_groups = 256;

std::vector<std::uint64_t> parse_rows(std::string_view text) {
  std::vector<std::uint64_t> rows;
  for (const std::string_view part : split(text, ':')) {
    rows.push_back(parse_count(part, 0, std::numeric_limits<std::int32_t>::max()));
  }
  if (rows.size() > most_groups)
    throw InputError(formatted("there are at most {} groups", most_groups));
  if (std::ranges::max(rows) == 0) throw InputError("no group has a row");
  return rows;
}

// A stack of experts has one group for each.
std::uint64_t usual_groups(const Spec& spec) {
  const Generator b =
      spec.get(spec.has("b") ? "b" : "operands", "normal",
               [](std::string_view text) { return parse_generator(text, DType::f32); });
  return b.file && b.file->matrices > 1 ? std::min(b.file->matrices, most_groups) : 8;
}

// cuBLASLt's heuristics assume that every matrix starts on 256 bytes.
void check_groups(const GemmProblem& problem, DeviceKind device) {
  if (transposes_a(problem.layout))
    throw InputError("groups are rows of A, so the layout is nt or nn");
  const auto [m, n, k] = problem.shape;
  if (std::max(static_cast<double>(m) * static_cast<double>(std::max(n, k)),
               static_cast<double>(problem.group_rows.size() * n) * static_cast<double>(k)) >
      static_cast<double>(most_array_elements)) {
    throw InputError("the groups overflow: together, a matrix may have at most 2^48 elements");
  }
  const DType dtype = problem.arithmetic.dtype;
  for (const auto& [shape, a, b, c] : groups_of(problem)) {
    const std::uint64_t starts = (a | b) * bytes_of(dtype) | c * bytes_of(output_type(dtype));
    if (device == DeviceKind::host || starts % 256 == 0) continue;
    throw InputError(
        formatted("on a GPU each group must start on 256 bytes; make N and K multiples of {}",
                  256 / bytes_of(dtype)));
  }
}

Recipe recipe_for(const GemmProblem& problem, std::vector<std::string> terms, const Spec& spec,
                  DeviceKind device) {
  check_files(problem);
  Recipe recipe{.terms = std::move(terms)};

  if (device == DeviceKind::host) {
    for (const std::string key : {"algo", "workspace"}) {
      if (spec.has(key)) throw InputError(key + "= is cuBLASLt's, and needs a GPU");
    }
    recipe.build = [problem](BufferPool& pool, Description description) {
      return make_eigen_gemm(problem, pool, std::move(description));
    };
    return recipe;
  }

  const AlgorithmChoice algorithm = spec.get("algo", "0", parse_algorithm);
  const std::uint64_t workspace_bytes = workspace_of(spec);
  recipe.terms.push_back("algo=" + to_string(algorithm));
  recipe.terms.push_back("workspace=" + exact_bytes(workspace_bytes));
  recipe.build = [=](BufferPool& pool, Description description) {
    return make_cublaslt_gemm(problem, algorithm, workspace_bytes, pool, std::move(description));
  };
  return recipe;
}

Recipe single_launch_recipe(const GemmProblem& problem, std::vector<std::string> terms,
                            const Spec& spec, DeviceKind device) {
  if (device == DeviceKind::host) throw InputError("variant=single is cuBLAS's, and needs a GPU");
  if (spec.has("algo")) throw InputError("algo=: variant=single chooses its own");
  if (bytes_of(problem.arithmetic.dtype) == 1 || problem.arithmetic.accumulate == DType::f16)
    throw InputError("variant=single takes bf16, f16, tf32, f32 or f64, and never sums in f16");
  check_files(problem);
  const std::uint64_t workspace_bytes = workspace_of(spec);
  terms.insert(terms.end(), {"variant=single", "workspace=" + exact_bytes(workspace_bytes)});
  return {.terms = std::move(terms), .build = [=](BufferPool& pool, Description description) {
            return make_cublas_grouped(problem, workspace_bytes, pool, std::move(description));
          }};
}

}  // namespace

Recipe gemm_recipe(const Spec& spec, const RecipeTarget& target) {
  const GemmProblem problem = read_gemm(spec, target);
  return recipe_for(problem, terms_of(problem), spec, target.kind);
}

Recipe grouped_recipe(const Spec& spec, const RecipeTarget& target) {
  const DeviceKind device = target.kind;
  spec.allow_only({"groups", "rows", "dtype", "accumulate", "shape", "layout", "operands", "a", "b",
                   "algo", "workspace", "variant"});
  const std::uint64_t groups =
      spec.get("groups", std::to_string(usual_groups(spec)),
               [](std::string_view text) { return parse_count(text, 1, most_groups); });
  GemmProblem problem =
      read_problem(spec, read_type(spec, device), std::to_string(target.gemm_size() / 2),
                   spec.has("rows") ? spec.get("rows", "", parse_rows).size() : groups);
  if (problem.scaling != Scaling::none)
    throw InputError("dtype=e2m1 has scales, which only gemm takes");
  std::vector<std::string> terms = terms_of(problem);
  terms[0] = "grouped";

  problem.group_rows.assign(groups, problem.shape.m);
  if (spec.has("rows")) {
    problem.group_rows = spec.get("rows", "", parse_rows);
    if (spec.has("groups") && groups != problem.group_rows.size()) {
      throw InputError(
          formatted("groups={}, but rows= lists {}", groups, problem.group_rows.size()));
    }
  }
  terms.push_back(spec.has("rows") ? "rows=" + spec.values().at("rows")
                                   : formatted("groups={}", groups));
  problem.shape.m =
      std::accumulate(problem.group_rows.begin(), problem.group_rows.end(), std::uint64_t{0});
  check_groups(problem, device);
  const auto variant = spec.get("variant", "loop", [](std::string_view text) {
    return parse_name<GroupedVariant>("variant", text);
  });
  if (variant == GroupedVariant::single) return single_launch_recipe(problem, terms, spec, device);
  return recipe_for(problem, terms, spec, device);
}

std::vector<std::string> gemm_algorithms(const Spec& spec, const RecipeTarget& target) {
  std::vector<std::string> ranks(
      count_cublaslt_algorithms(read_gemm(spec, target), workspace_of(spec)));
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) ranks[rank] = std::to_string(rank);
  return ranks;
}

}  // namespace perclock::internal
