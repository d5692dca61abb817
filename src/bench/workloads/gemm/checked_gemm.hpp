#pragma once

#include "bench/workloads/gemm/problem.hpp"
#include "bench/workloads/gemm/scaling.hpp"
#include "bench/workloads/recipe.hpp"

namespace perclock::internal {

/// A GEMM's buffers, and the check of sampled elements against FP64. A backend adds the launch.
class CheckedGemm : public BufferedWorkload {
 public:
  Check check_outputs(int copy) const final;

 protected:
  /// `rounds_partial_sums` is for a split-K algorithm that adds its parts in the output type.
  CheckedGemm(const GemmProblem& problem, BufferPool& pool, Description description,
              bool rounds_partial_sums = false);

  const GemmProblem& problem() const { return problem_; }
  const std::vector<GemmGroup>& groups() const { return groups_; }

  const Buffer& scales(Side side) const {
    return input(side == Side::b && has_scales(problem_, Side::a) ? 3 : 2);
  }

 private:
  /// Some of a row of A, or of a column of B.
  std::vector<double> line(int copy, const GemmGroup& group, Side side, std::uint64_t index,
                           std::uint64_t first_k, std::uint64_t count) const;
  Check check_group(int copy, const GemmGroup& group) const;

  GemmProblem problem_;
  std::vector<GemmGroup> groups_;
  bool rounds_partial_sums_;
};

}  // namespace perclock::internal
