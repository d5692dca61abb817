#include "workloads/gemm/gemm.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/scalar.hpp"
#include "workloads/gemm/algorithm.hpp"
#include "workloads/gemm/backends.hpp"
#include "workloads/gemm/problem.hpp"

namespace perclock::internal {
namespace {

DType parse_dtype(std::string_view text, DeviceKind device) {
  constexpr auto inputs = name_list("bf16", "f16", "tf32", "f32", "f64", "e4m3", "int8");
  if (std::ranges::count(inputs, lowercase(text)) == 0) {
    throw InputError(unknown_choice("type", text, inputs));
  }
  const auto dtype = parse_name<DType>("type", text);
  if (device == DeviceKind::host && dtype != DType::f32 && dtype != DType::f64) {
    throw InputError("this type needs a GPU; the host has f32 and f64");
  }
  return dtype;
}

DType parse_accumulator(std::string_view text, DType dtype) {
  const auto accumulate = parse_name<DType>("type", text);
  const bool both_f16 = dtype == DType::f16 && accumulate == DType::f16;
  if (accumulate == usual_accumulator(dtype) || both_f16) return accumulate;
  throw InputError(formatted("{} accumulates in {}{}", name_of(dtype),
                             name_of(usual_accumulator(dtype)),
                             dtype == DType::f16 ? " or f16" : ""));
}

Shape parse_shape(std::string_view text) {
  const std::string lower = lowercase(text);
  const std::vector<std::string_view> parts = split(lower, 'x');
  if (parts.size() != 1 && parts.size() != 3) {
    throw InputError("expected MxNxK, or one number for a cube");
  }
  const auto extent = [&](std::size_t axis) {
    try {
      return parse_count(parts[axis % parts.size()], 1, std::numeric_limits<std::int32_t>::max());
    } catch (const InputError& error) {
      throw InputError(formatted("{} for each of M, N and K", error.what()));
    }
  };
  const Shape shape{extent(0), extent(1), extent(2)};
  // With this bound no size in bytes overflows, in any type.
  constexpr std::uint64_t most_elements = std::uint64_t{1} << 48U;
  if (std::max({shape.m * shape.k, shape.n * shape.k, shape.m * shape.n}) > most_elements) {
    throw InputError("the shape overflows: a matrix may have at most 2^48 elements");
  }
  return shape;
}

std::string to_string(const Shape& shape) {
  return formatted("{}x{}x{}", shape.m, shape.n, shape.k);
}

GemmProblem read_problem(const Spec& spec, DeviceKind device) {
  const bool on_gpu = device == DeviceKind::cuda;
  const DType dtype = spec.get("dtype", on_gpu ? "bf16" : "f32",
                               [&](std::string_view text) { return parse_dtype(text, device); });
  const DType accumulate =
      spec.get("accumulate", name_of(usual_accumulator(dtype)),
               [&](std::string_view text) { return parse_accumulator(text, dtype); });
  const auto generator = [&](std::string_view text) { return parse_generator(text, dtype); };
  const std::string both = to_string(spec.get("operands", "normal", generator));
  return {
      .shape = spec.get("shape", on_gpu ? "8192" : "256", parse_shape),
      .arithmetic = {dtype, accumulate},
      .layout = spec.get("layout", "nt",
                         [](std::string_view text) { return parse_name<Layout>("layout", text); }),
      .a = spec.get("a", both, generator),
      .b = spec.get("b", both, generator)};
}

std::vector<std::string> terms_of(const GemmProblem& problem) {
  const auto [dtype, accumulate] = problem.arithmetic;
  std::vector<std::string> terms{"gemm", formatted("dtype={}", name_of(dtype))};
  if (accumulate != usual_accumulator(dtype)) {
    terms.push_back(formatted("accumulate={}", name_of(accumulate)));
  }
  terms.push_back("shape=" + to_string(problem.shape));
  terms.push_back(formatted("layout={}", name_of(problem.layout)));
  if (problem.a == problem.b) {
    terms.push_back("operands=" + to_string(problem.a));
  } else {
    terms.push_back("a=" + to_string(problem.a));
    terms.push_back("b=" + to_string(problem.b));
  }
  return terms;
}

}  // namespace

Recipe gemm_recipe(const Spec& spec, DeviceKind device) {
  spec.allow_only(
      {"dtype", "accumulate", "shape", "layout", "operands", "a", "b", "algo", "workspace"});
  const GemmProblem problem = read_problem(spec, device);
  Recipe recipe{.terms = terms_of(problem)};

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
  const std::uint64_t workspace_bytes = spec.get("workspace", "32MiB", parse_bytes);
  recipe.terms.push_back("algo=" + to_string(algorithm));
  recipe.terms.push_back("workspace=" + exact_bytes(workspace_bytes));
  recipe.build = [=](Workshop& workshop, Description description) {
    return make_cublaslt_gemm(problem, algorithm, workspace_bytes, workshop,
                              std::move(description));
  };
  return recipe;
}

}  // namespace perclock::internal
