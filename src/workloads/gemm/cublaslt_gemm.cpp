
#include <utility>

#include "core/format.hpp"
#include "runtime/cublaslt.hpp"
#include "workloads/gemm/backends.hpp"
#include "workloads/gemm/checked_gemm.hpp"
#include "workloads/gemm/cublaslt_matmul.hpp"

namespace perclock::internal {
namespace {

class CublasLtGemm final : public CheckedGemm {
 public:
  CublasLtGemm(const GemmProblem& problem, CublasLtMatmul matmul, Buffer workspace,
               Workshop& workshop, Description description)
      : CheckedGemm(problem, workshop, std::move(description), matmul.rounds_partial_sums()),
        matmul_(std::move(matmul)),
        workspace_(std::move(workspace)) {}

  void launch(Stream stream, int copy) override {
    matmul_.launch(stream, input(0).data(copy), input(1).data(copy), output().data(copy),
                   workspace_.data(0));
  }

 private:
  CublasLtMatmul matmul_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<Workload> make_cublaslt_gemm(const GemmProblem& problem,
                                             const AlgorithmChoice& algorithm,
                                             std::uint64_t workspace_bytes, Workshop& workshop,
                                             Description description) {
  CublasLtMatmul matmul(problem, algorithm, workspace_bytes);
  const std::size_t version = cublaslt().cublasLtGetVersion();
  workshop.software()["cublaslt"] =
      formatted("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  description.configuration = {{"library", "cuBLASLt"}, {"algo", to_string(matmul.config())}};
  if (const auto rank = matmul.rank()) {
    description.configuration["rank"] = static_cast<std::int64_t>(*rank);
  }
  return std::make_unique<CublasLtGemm>(problem, std::move(matmul),
                                        workshop.scratch(workspace_bytes), workshop,
                                        std::move(description));
}

}  // namespace perclock::internal
