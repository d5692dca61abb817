#include "bench/workloads/gemm/checked_gemm.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

std::vector<BufferNeeds::Input> inputs_of(const GemmProblem& problem, BufferPool& pool) {
  const auto [m, n, k] = problem.shape;
  const DType dtype = problem.arithmetic.dtype;
  if (problem.scaling == Scaling::none)
    return {{"a", problem.a, dtype, m * k},
            {"b", problem.b, dtype, problem.group_rows.size() * k * n}};
  const auto [b, b_scales] = ScaledOperand(problem, Side::b).inputs(pool);
  if (!has_scales(problem, Side::a)) return {{"a", problem.a, dtype, m * k}, b, b_scales};
  const auto [a, a_scales] = ScaledOperand(problem, Side::a).inputs(pool);
  return {a, b, a_scales, b_scales};
}

BufferNeeds needs_of(const GemmProblem& problem, BufferPool& pool) {
  const auto [m, n, k] = problem.shape;
  return {inputs_of(problem, pool), m * n * bytes_of(output_type(problem.arithmetic.dtype)),
          problem.least_share};
}

Description with_work(Description description, const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  description.flops = 2 * static_cast<double>(m * n) * static_cast<double>(k);
  // MXFP8 has an instruction of its own, which on some cards passes the peak of e4m3.
  if (problem.scaling != Scaling::mxfp8) description.arithmetic = problem.arithmetic;
  return description;
}

// Both edges, where tiles are ragged, and a scatter between them that favours no place in a tile.
std::vector<std::uint64_t> sample_indices(std::uint64_t extent) {
  constexpr std::uint64_t samples = 16;
  constexpr double golden_ratio = 0.6180339887498949;
  std::vector<std::uint64_t> indices;
  for (std::uint64_t i = 0; i + 1 < std::min(samples, extent); ++i) {
    const double place = std::fmod(static_cast<double>(i) * golden_ratio, 1);
    indices.push_back(
        extent <= samples ? i : static_cast<std::uint64_t>(place * static_cast<double>(extent)));
  }
  indices.push_back(extent - 1);
  return indices;
}

// How far a correct result may lie from `exact`. `norm` is the root sum of squares of the products,
// which is how large partial sums of mixed signs grow.
double tolerance(const GemmProblem& problem, bool rounds_partial_sums, double exact, double norm) {
  const auto [input, accumulate] = problem.arithmetic;
  const DType output = output_type(input);
  const auto k = static_cast<double>(problem.shape.k);
  const double partial_sum = std::abs(exact) + norm;

  // Tensor cores truncate, so their errors add up instead of cancelling. For f16 that bound would
  // pass anything, so a random-walk bound is used.
  double allowed = unit_roundoff(accumulate) * partial_sum *
                   (accumulate == DType::f16 ? 2 * std::sqrt(k) + 4 : k + 8);
  allowed += 2 * unit_roundoff(output) * (rounds_partial_sums ? 8 * partial_sum : std::abs(exact));
  // tf32 drops mantissa bits of its inputs, and FP8 tensor cores drop those of their sums.
  if (input == DType::tf32 || input == DType::e4m3) allowed += 0x1p-7 * partial_sum;
  // Each product may underflow.
  return allowed + smallest_normal(output) + k * std::min(smallest_normal(accumulate), 0x1p-24);
}

// In units of the tolerance.
double error_of(DType output, double found, double exact, double allowed) {
  // Where the exact value overflows the output type, a float is infinite, and an int32 saturates or
  // wraps round.
  const bool overflows =
      (std::isinf(found) || is_integer(output)) && found == decode(output, encode(output, exact));
  const bool wraps = is_integer(output) && std::fmod(exact - found, 0x1p32) == 0;
  if (found == exact || overflows || wraps) return 0;
  if (std::isnan(found)) return std::numeric_limits<double>::infinity();
  return std::abs(found - exact) / allowed;
}

}  // namespace

CheckedGemm::CheckedGemm(const GemmProblem& problem, BufferPool& pool, Description description,
                         bool rounds_partial_sums)
    : BufferedWorkload(pool, needs_of(problem, pool), with_work(std::move(description), problem)),
      problem_(problem),
      groups_(groups_of(problem)),
      rounds_partial_sums_(rounds_partial_sums) {}

Check CheckedGemm::check_outputs(int copy) const {
  Check check;
  if (description().diagnostic) return check;
  for (const std::uint64_t index : sample_indices(groups_.size()))
    check += check_group(copy, groups_[index]);
  return check;
}

std::vector<double> CheckedGemm::line(int copy, const GemmGroup& group, Side side,
                                      std::uint64_t index, std::uint64_t first_k,
                                      std::uint64_t count) const {
  const bool is_a = side == Side::a;
  const Buffer& buffer = input(is_a ? 0 : 1);
  if (has_scales(problem_, side))
    return ScaledOperand(problem_, side).values(buffer, scales(side), copy, index, first_k, count);
  const auto [m, n, k] = group.shape;
  const std::uint64_t offset = is_a ? group.a_offset : group.b_offset;
  const DType dtype = problem_.arithmetic.dtype;
  if (is_a ? !transposes_a(problem_.layout) : transposes_b(problem_.layout))
    return buffer.values(copy, dtype, offset + index * k + first_k, 1, count);
  const std::uint64_t lines = is_a ? m : n;
  return buffer.values(copy, dtype, offset + index + first_k * lines, lines, count);
}

Check CheckedGemm::check_group(int copy, const GemmGroup& group) const {
  const auto [m, n, k] = group.shape;
  const DType dtype = problem_.arithmetic.dtype;
  const std::vector<std::uint64_t> rows = sample_indices(m);
  const std::vector<std::uint64_t> columns = sample_indices(n);

  Eigen::MatrixXd exact = Eigen::MatrixXd::Zero(std::ssize(rows), std::ssize(columns));
  Eigen::MatrixXd squares = exact;
  constexpr std::uint64_t k_step = 1U << 16U;
  for (std::uint64_t first_k = 0; first_k < k; first_k += k_step) {
    const std::uint64_t count = std::min(k_step, k - first_k);
    const auto read = [&](Side side, const std::vector<std::uint64_t>& indices) {
      Eigen::MatrixXd lines(count, indices.size());
      for (Eigen::Index i = 0; i < lines.cols(); ++i)
        std::ranges::copy(line(copy, group, side, indices[i], first_k, count), lines.col(i).data());
      return lines;
    };
    const Eigen::MatrixXd a = read(Side::a, rows);
    const Eigen::MatrixXd b = read(Side::b, columns) * problem_.output_scale;
    // Plain dot products, which share no code with the host's GEMM.
    exact += a.transpose().lazyProduct(b);
    squares += a.cwiseAbs2().transpose().lazyProduct(b.cwiseAbs2());
  }

  Check check;
  for (Eigen::Index i = 0; i < exact.rows(); ++i) {
    for (Eigen::Index j = 0; j < exact.cols(); ++j) {
      const std::uint64_t row = group.c_offset / n + rows[i];
      const std::uint64_t column = columns[j];
      const double found = output().values(copy, output_type(dtype), row * n + column, 1, 1)[0];
      const double allowed =
          tolerance(problem_, rounds_partial_sums_, exact(i, j), std::sqrt(squares(i, j)));
      const double error = error_of(output_type(dtype), found, exact(i, j), allowed);
      if (error <= 1) {
        check += {.elements = 1, .worst_error = error};
      } else {
        check += {.elements = 1,
                  .wrong = 1,
                  .first_wrong = formatted("C[{}][{}] is {:g}, and should be {:g}", row, column,
                                           found, exact(i, j))};
      }
    }
  }
  return check;
}

}  // namespace perclock::internal
