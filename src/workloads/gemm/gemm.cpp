#include "workloads/gemm/gemm.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/scalar.hpp"
#include "kernels/nvfp4/arguments.hpp"
#include "workloads/gemm/algorithm.hpp"
#include "workloads/gemm/backends.hpp"
#include "workloads/gemm/problem_spec.hpp"
#include "workloads/gemm/scaling.hpp"

namespace perclock::internal {
namespace {

DType parse_dtype(std::string_view text, DeviceKind device) {
  constexpr auto inputs = name_list("bf16", "f16", "tf32", "f32", "f64", "e4m3", "e2m1", "int8");
  if (std::ranges::count(inputs, lowercase(text)) == 0) {
    throw InputError(unknown_choice("type", text, inputs));
  }
  const auto dtype = parse_name<DType>("type", text);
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

GemmProblem read_gemm(const Spec& spec, DeviceKind device) {
  spec.allow_only({"dtype", "accumulate", "shape", "layout", "operands", "a", "b", "scaling",
                   "scales", "algo", "workspace"});
  GemmProblem problem =
      read_problem(spec, read_type(spec, device), device == DeviceKind::cuda ? "8192" : "256");
  check_scaling(problem);
  return problem;
}

GemmProblem read_nvfp4(const Spec& spec) {
  spec.allow_only({"dtype", "shape", "variant", "operands", "a", "b", "scales"});
  const DType dtype = spec.get("dtype", "bf16", [](std::string_view text) {
    constexpr auto types = name_list("bf16", "f16", "e2m1");
    if (std::ranges::count(types, lowercase(text)) == 0)
      throw InputError("the type of activations is bf16 or f16 (W4A16), or e2m1 for NVFP4 (W4A4)");
    return parse_name<DType>("type", text);
  });
  GemmProblem problem = read_problem(spec, {dtype, Scaling::nvfp4}, "16x8192x8192");
  problem.output_scale = 0x1p-9;  // quantized weights reach 2688, and their sums must fit FP16
  spec.get("shape", shape_text(problem.shape), [&](std::string_view /*text*/) {
    const auto [m, n, k] = problem.shape;
    check_extents(static_cast<std::int64_t>(m), static_cast<std::int64_t>(n),
                  static_cast<std::int64_t>(k));
  });
  check_files(problem);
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
      0x1p48) {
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
    recipe.build = [problem](Workshop& workshop, Description description) {
      return make_eigen_gemm(problem, workshop, std::move(description));
    };
    return recipe;
  }

  const AlgorithmChoice algorithm = spec.get("algo", "0", parse_algorithm);
  const std::uint64_t workspace_bytes = workspace_of(spec);
  recipe.terms.push_back("algo=" + to_string(algorithm));
  recipe.terms.push_back("workspace=" + exact_bytes(workspace_bytes));
  recipe.build = [=](Workshop& workshop, Description description) {
    return make_cublaslt_gemm(problem, algorithm, workspace_bytes, workshop,
                              std::move(description));
  };
  return recipe;
}

}  // namespace

Recipe gemm_recipe(const Spec& spec, DeviceKind device) {
  const GemmProblem problem = read_gemm(spec, device);
  return recipe_for(problem, terms_of(problem), spec, device);
}

Recipe grouped_recipe(const Spec& spec, DeviceKind device) {
  spec.allow_only({"groups", "rows", "dtype", "accumulate", "shape", "layout", "operands", "a", "b",
                   "algo", "workspace"});
  const std::uint64_t groups =
      spec.get("groups", std::to_string(usual_groups(spec)),
               [](std::string_view text) { return parse_count(text, 1, most_groups); });
  GemmProblem problem =
      read_problem(spec, read_type(spec, device), device == DeviceKind::cuda ? "4096" : "128",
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
  return recipe_for(problem, terms, spec, device);
}

Recipe nvfp4_recipe(const Spec& spec, DeviceKind device) {
  const GemmProblem problem = read_nvfp4(spec);
  const std::optional<Variant> forced = spec.get("variant", "auto", parse_variant);
  const std::string variant(forced ? name_of(*forced) : "auto");
  if (device == DeviceKind::host) throw InputError("nvfp4 needs a GPU");
  std::vector<std::string> terms = terms_of(problem);
  terms[0] = "nvfp4";
  std::erase_if(terms, [](const std::string& term) {
    return term == "scaling=nvfp4" || term == "layout=nt";
  });
  terms.push_back("variant=" + variant);
  return {.terms = terms, .build = [=](Workshop& workshop, Description description) {
            return make_nvfp4_gemm(problem, variant, workshop, std::move(description));
          }};
}

LinearProblem nvfp4_problem(const Spec& spec) { return linear_problem(read_nvfp4(spec)); }

std::vector<std::string> nvfp4_variants(const Spec& spec) {
  return usable_nvfp4_variants(read_nvfp4(spec));
}

std::size_t count_gemm_algorithms(const Spec& spec) {
  return count_cublaslt_algorithms(read_gemm(spec, DeviceKind::cuda), workspace_of(spec));
}

}  // namespace perclock::internal
