#pragma once

#include <cstdint>
#include <memory>

#include "workloads/gemm/algorithm.hpp"
#include "workloads/gemm/problem.hpp"
#include "workloads/recipe.hpp"

namespace perclock::internal {

std::unique_ptr<Workload> make_cublaslt_gemm(const GemmProblem& problem,
                                             const AlgorithmChoice& algorithm,
                                             std::uint64_t workspace_bytes, Workshop& workshop,
                                             Description description);

std::size_t count_cublaslt_algorithms(const GemmProblem& problem, std::uint64_t workspace_bytes);

std::unique_ptr<Workload> make_eigen_gemm(const GemmProblem& problem, Workshop& workshop,
                                          Description description);

}  // namespace perclock::internal
