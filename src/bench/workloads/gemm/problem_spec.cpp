#include "bench/workloads/gemm/problem_spec.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace perclock::internal {
namespace {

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
  if (std::max({shape.m * shape.k, shape.n * shape.k, shape.m * shape.n}) > most_array_elements) {
    throw InputError("the shape overflows: a matrix may have at most 2^48 elements");
  }
  return shape;
}

// The extents that the operands' files give. Any other is that of `usual`.
Shape shape_from_files(const GemmProblem& problem, Shape usual, std::uint64_t groups) {
  if (const auto& b = problem.b.file) {
    const std::uint64_t rows =
        std::max<std::uint64_t>(b->rows / (b->matrices > 1 ? b->matrices : groups), 1);
    std::tie(usual.n, usual.k) =
        transposes_b(problem.layout) ? std::pair(rows, b->columns) : std::pair(b->columns, rows);
  }
  if (const auto& a = problem.a.file) {
    const std::uint64_t rows = std::max<std::uint64_t>(a->rows / groups, 1);
    std::tie(usual.m, usual.k) =
        transposes_a(problem.layout) ? std::pair(a->columns, rows) : std::pair(rows, a->columns);
  }
  return usual;
}

}  // namespace

std::string shape_text(const Shape& shape) {
  return formatted("{}x{}x{}", shape.m, shape.n, shape.k);
}

void check_files(const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  const std::uint64_t groups = problem.group_rows.size();
  const bool a_by_k = transposes_a(problem.layout);
  const bool b_by_n = transposes_b(problem.layout);
  if (problem.a.file) require_rows(*problem.a.file, a_by_k ? k : m, a_by_k ? m : k);
  if (problem.b.file) require_rows(*problem.b.file, groups * (b_by_n ? n : k), b_by_n ? k : n);
}

GemmProblem read_problem(const Spec& spec, std::pair<DType, Scaling> type,
                         std::string_view usual_shape, std::uint64_t groups) {
  const auto [dtype, scaling] = type;
  const DType accumulate =
      spec.get("accumulate", name_of(usual_accumulator(dtype)),
               [&](std::string_view text) { return parse_accumulator(text, dtype); });
  const auto generator = [&](std::string_view text) {
    return parse_generator(text, scaling == Scaling::none ? dtype : DType::f32);
  };
  const std::string both = to_string(spec.get("operands", "normal", generator));
  GemmProblem problem{
      .arithmetic = {dtype, accumulate},
      .layout = spec.get("layout", "nt",
                         [](std::string_view text) { return parse_name<Layout>("layout", text); }),
      .a = spec.get("a", both, generator),
      .b = spec.get("b", both, generator),
      .scaling = scaling};
  if (spec.has("scales")) problem.scales = spec.get("scales", "", generator);
  problem.shape =
      spec.get("shape", shape_text(shape_from_files(problem, parse_shape(usual_shape), groups)),
               parse_shape);
  problem.group_rows = {problem.shape.m};
  return problem;
}

std::vector<std::string> terms_of(const GemmProblem& problem) {
  const auto [dtype, accumulate] = problem.arithmetic;
  std::vector<std::string> terms{"gemm", formatted("dtype={}", name_of(dtype))};
  if (accumulate != usual_accumulator(dtype)) {
    terms.push_back(formatted("accumulate={}", name_of(accumulate)));
  }
  if (problem.scaling != Scaling::none)
    terms.push_back(formatted("scaling={}", name_of(problem.scaling)));
  terms.push_back("shape=" + shape_text(problem.shape));
  terms.push_back(formatted("layout={}", name_of(problem.layout)));
  std::ranges::move(operand_terms(problem.a, problem.b), std::back_inserter(terms));
  if (problem.scales) terms.push_back("scales=" + to_string(*problem.scales));
  return terms;
}

}  // namespace perclock::internal
