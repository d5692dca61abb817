#include <algorithm>
#include <map>
#include <utility>

#include "base/cuda/cublaslt.hpp"
#include "bench/workloads/gemm/backends.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"
#include "bench/workloads/gemm/cublaslt_matmul.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

using Matmuls = std::map<std::uint64_t, CublasLtMatmul>;  // by their rows

bool rounds_partial_sums(const Matmuls& matmuls) {
  return std::ranges::any_of(matmuls,
                             [](const auto& each) { return each.second.rounds_partial_sums(); });
}

class CublasLtGemm final : public CheckedGemm {
 public:
  CublasLtGemm(const GemmProblem& problem, Matmuls matmuls, Buffer workspace, BufferPool& pool,
               Description description)
      : CheckedGemm(problem, pool, std::move(description), rounds_partial_sums(matmuls)),
        matmuls_(std::move(matmuls)),
        workspace_(std::move(workspace)) {}

  void launch(Stream stream, int copy) override {
    if (problem().scaling != Scaling::none)
      matmuls_.begin()->second.use_scales(scales(Side::a).data(copy), scales(Side::b).data(copy));
    const std::size_t in = bytes_of(problem().arithmetic.dtype);
    const std::size_t out = bytes_of(output_type(problem().arithmetic.dtype));
    for (const auto& [shape, a, b, c] : groups()) {
      matmuls_.at(shape.m).launch(stream, input(0).data(copy) + a * in,
                                  input(1).data(copy) + b * in, output().data(copy) + c * out,
                                  workspace_.data(0));
    }
  }

 private:
  Matmuls matmuls_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<Workload> make_cublaslt_gemm(const GemmProblem& problem,
                                             const AlgorithmChoice& algorithm,
                                             std::uint64_t workspace_bytes, BufferPool& pool,
                                             Description description) {
  Matmuls matmuls;
  for (const GemmGroup& group : groups_of(problem)) {
    const GemmProblem one{.shape = group.shape,
                          .arithmetic = problem.arithmetic,
                          .layout = problem.layout,
                          .scaling = problem.scaling};
    matmuls.try_emplace(group.shape.m, one, algorithm, workspace_bytes);
  }
  const CublasLtMatmul& largest = matmuls.rbegin()->second;
  pool.software()["cublaslt"] = cublaslt_version();
  description.configuration = {{"library", "cuBLASLt"}, {"algo", to_string(largest.config())}};
  if (const auto launches = std::ssize(groups_of(problem)); launches > 1) {
    description.configuration["launches"] = launches;
  }
  if (const auto rank = largest.rank()) {
    description.configuration["rank"] = static_cast<std::int64_t>(*rank);
  }
  return std::make_unique<CublasLtGemm>(problem, std::move(matmuls), pool.scratch(workspace_bytes),
                                        pool, std::move(description));
}

std::size_t count_cublaslt_algorithms(const GemmProblem& problem, std::uint64_t workspace_bytes) {
  return CublasLtMatmul(problem, std::size_t{0}, workspace_bytes).ranked_algorithms().size();
}

}  // namespace perclock::internal
