#pragma once

#include <cstdint>
#include <memory>

#include "kernels/nvfp4/variant.hpp"
#include "workloads/gemm/algorithm.hpp"
#include "workloads/gemm/problem.hpp"
#include "workloads/recipe.hpp"

namespace perclock::internal {

std::unique_ptr<Workload> make_cublaslt_gemm(const GemmProblem& problem,
                                             const AlgorithmChoice& algorithm,
                                             std::uint64_t workspace_bytes, Workshop& workshop,
                                             Description description);

std::size_t count_cublaslt_algorithms(const GemmProblem& problem, std::uint64_t workspace_bytes);

LinearProblem linear_problem(const GemmProblem& problem);

/// `variant` may be "auto".
std::unique_ptr<Workload> make_nvfp4_gemm(const GemmProblem& problem, const std::string& variant,
                                          Workshop& workshop, Description description);

std::vector<std::string> usable_nvfp4_variants(const GemmProblem& problem);

std::unique_ptr<Workload> make_eigen_gemm(const GemmProblem& problem, Workshop& workshop,
                                          Description description);

}  // namespace perclock::internal
