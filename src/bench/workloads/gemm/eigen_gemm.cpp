
#include <Eigen/Core>
#include <utility>

#include "base/format.hpp"
#include "bench/workloads/gemm/backends.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"

namespace perclock::internal {
namespace {

class EigenGemm final : public CheckedGemm {
 public:
  EigenGemm(const GemmProblem& problem, BufferPool& pool, Description description)
      : CheckedGemm(problem, pool, std::move(description)) {}

  void launch(Stream /*stream*/, int copy) override {
    if (problem().arithmetic.dtype == DType::f32) {
      multiply<float>(copy);
    } else {
      multiply<double>(copy);
    }
  }

 private:
  template <class Scalar>
  void multiply(int copy) {
    using Eigen::ColMajor;
    using Eigen::RowMajor;
    switch (problem().layout) {
      case Layout::nn: multiply_stored<Scalar, RowMajor, RowMajor>(copy); break;
      case Layout::nt: multiply_stored<Scalar, RowMajor, ColMajor>(copy); break;
      case Layout::tn: multiply_stored<Scalar, ColMajor, RowMajor>(copy); break;
      case Layout::tt: multiply_stored<Scalar, ColMajor, ColMajor>(copy); break;
    }
  }

  template <class Scalar, int OrderA, int OrderB>
  void multiply_stored(int copy) {
    for (const auto& [shape, a, b, c] : groups()) {
      const auto [m, n, k] = shape;
      view<Scalar, Eigen::RowMajor>(output(), copy, c, m, n).noalias() =
          view<Scalar, OrderA>(input(0), copy, a, m, k) *
          view<Scalar, OrderB>(input(1), copy, b, k, n);
    }
  }

  template <class Scalar, int Order>
  static auto view(const Buffer& buffer, int copy, std::uint64_t offset, std::uint64_t rows,
                   std::uint64_t columns) {
    return Eigen::Map<Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Order>>(
        reinterpret_cast<Scalar*>(buffer.data(copy)) + offset, static_cast<Eigen::Index>(rows),
        static_cast<Eigen::Index>(columns));
  }
};

}  // namespace

std::unique_ptr<Workload> make_eigen_gemm(const GemmProblem& problem, BufferPool& pool,
                                          Description description) {
  pool.software()["eigen"] =
      formatted("{}.{}.{}", EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
  description.configuration = {
      {"library", "Eigen"}, {"simd", Eigen::SimdInstructionSetsInUse()}, {"threads", 1}};
  return std::make_unique<EigenGemm>(problem, pool, std::move(description));
}

}  // namespace perclock::internal
