#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/cuda/cublaslt.hpp"
#include "base/cuda/runtime.hpp"
#include "bench/workloads/gemm/algorithm.hpp"
#include "bench/workloads/gemm/problem.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

cublasComputeType_t compute_type(Arithmetic arithmetic);

/// For `none`, one scale for the whole tensor.
cublasLtMatmulMatrixScale_t scale_mode(Scaling scaling, bool is_b);

/// One problem and one algorithm, described to cuBLASLt. It owns no matrix.
class CublasLtMatmul {
 public:
  /// Throws InputError if cuBLASLt has no such algorithm for the problem on the current GPU.
  CublasLtMatmul(const GemmProblem& problem, const AlgorithmChoice& choice,
                 std::uint64_t workspace_bytes);

  AlgorithmConfig config() const;

  /// Its place in the heuristics, if it has one.
  std::optional<std::size_t> rank() const { return rank_; }

  bool rounds_partial_sums() const;
  std::vector<cublasLtMatmulAlgo_t> ranked_algorithms() const;

  /// For a problem with scales: where the launches from now on find them.
  void use_scales(const void* a, const void* b) const;

  void launch(Stream stream, const std::byte* a, const std::byte* b, std::byte* c,
              std::byte* workspace) const;

 private:
  static CublasOwned<cublasLtMatmulDesc_t> describe_operation(const GemmProblem& problem);

  cublasLtMatmulAlgo_t configure(const AlgorithmConfig& config) const;

  Arithmetic arithmetic_;
  std::uint64_t workspace_bytes_;
  std::uint64_t one_;  // in the accumulator's type
  CublasOwned<cublasLtHandle_t> handle_;
  CublasOwned<cublasLtMatmulDesc_t> operation_;
  CublasOwned<cublasLtMatrixLayout_t> a_;
  CublasOwned<cublasLtMatrixLayout_t> b_;
  CublasOwned<cublasLtMatrixLayout_t> c_;
  DeviceMemory stand_in_scales_;  // the heuristics want an address
  cublasLtMatmulAlgo_t algorithm_{};
  std::optional<std::size_t> rank_;
};

}  // namespace perclock::internal
