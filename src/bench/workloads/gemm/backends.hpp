#pragma once

#include <cstdint>
#include <memory>

#include "bench/workloads/gemm/algorithm.hpp"
#include "bench/workloads/gemm/problem.hpp"
#include "bench/workloads/recipe.hpp"

namespace perclock::internal {

std::unique_ptr<Workload> make_cublaslt_gemm(const GemmProblem& problem,
                                             const AlgorithmChoice& algorithm,
                                             std::uint64_t workspace_bytes, BufferPool& pool,
                                             Description description);

std::unique_ptr<Workload> make_cublas_grouped(const GemmProblem& problem,
                                              std::uint64_t workspace_bytes, BufferPool& pool,
                                              Description description);

std::size_t count_cublaslt_algorithms(const GemmProblem& problem, std::uint64_t workspace_bytes);

std::unique_ptr<Workload> make_eigen_gemm(const GemmProblem& problem, BufferPool& pool,
                                          Description description);

}  // namespace perclock::internal
