// All the groups in one launch, through cuBLAS. As in cublaslt_matmul.cpp, it asks for Cᵀ = Bᵀ·Aᵀ.

#include <cublas_v2.h>

#include <cstring>

#include "base/cuda/cublaslt.hpp"
#include "bench/workloads/gemm/backends.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"
#include "bench/workloads/gemm/cublaslt_matmul.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

struct Cublas {
  SharedLibrary library{"libcublas.so." + std::to_string(CUBLAS_VER_MAJOR),
                        toolkit_library_folders(),
                        "set CUDA_HOME to a CUDA toolkit of that version"};

  // NOLINTBEGIN(readability-identifier-naming)
  PERCLOCK_LOAD(cublasCreate_v2);
  PERCLOCK_LOAD(cublasDestroy_v2);
  PERCLOCK_LOAD(cublasGemmGroupedBatchedEx);
  PERCLOCK_LOAD(cublasSetStream_v2);
  PERCLOCK_LOAD(cublasSetWorkspace_v2);
  // NOLINTEND(readability-identifier-naming)
};

const Cublas& cublas() {
  cublaslt();  // which it needs, and may not find by itself
  static const Cublas functions;
  return functions;
}

CublasOwned<cublasHandle_t> create_handle() {
  cublasHandle_t handle = nullptr;
  check_cublas(cublas().cublasCreate_v2(&handle), "starting cuBLAS");
  return {handle, cublas().cublasDestroy_v2};
}

class CublasGrouped final : public CheckedGemm {
 public:
  CublasGrouped(const GemmProblem& problem, std::uint64_t workspace_bytes, BufferPool& pool,
                Description description)
      : CheckedGemm(problem, pool, std::move(description)),
        count_(groups().size()),
        workspace_(pool.scratch(workspace_bytes)),
        workspace_bytes_(workspace_bytes),
        pointers_(DeviceKind::cuda, 3 * count_ * sizeof(void*), own_description().copies),
        b_order_(count_, transposes_b(problem.layout) ? CUBLAS_OP_T : CUBLAS_OP_N),
        a_order_(count_, CUBLAS_OP_N),
        n_(count_, static_cast<int>(problem.shape.n)),
        k_(count_, static_cast<int>(problem.shape.k)),
        one_each_(count_, 1),
        alphas_(count_ * bytes_of(problem.arithmetic.accumulate)),
        betas_(alphas_.size()) {
    const std::uint64_t one = encode(problem.arithmetic.accumulate, 1);
    const std::size_t scalar = alphas_.size() / count_;
    for (const GemmGroup& group : groups()) {
      std::memcpy(&alphas_[m_.size() * scalar], &one, scalar);
      m_.push_back(static_cast<int>(group.shape.m));
    }
    for (int copy = 0; copy < own_description().copies; ++copy) list_pointers(copy);
  }

  void launch(Stream stream, int copy) override {
    const cudaDataType_t type = cuda_type(problem().arithmetic.dtype);
    const std::vector<int>& b_stride = transposes_b(problem().layout) ? k_ : n_;
    auto* const* const pointers = reinterpret_cast<void**>(pointers_.data(copy));
    check_cublas(cublas().cublasSetStream_v2(handle_.get(), stream), "choosing a stream");
    check_cublas(
        cublas().cublasSetWorkspace_v2(handle_.get(), workspace_.data(0), workspace_bytes_),
        "setting a workspace");
    check_cublas(
        cublas().cublasGemmGroupedBatchedEx(
            handle_.get(), b_order_.data(), a_order_.data(), n_.data(), m_.data(), k_.data(),
            alphas_.data(), pointers, type, b_stride.data(), pointers + count_, type, k_.data(),
            betas_.data(), pointers + 2 * count_, type, n_.data(), static_cast<int>(count_),
            one_each_.data(), compute_type(problem().arithmetic)),
        "running cuBLAS's grouped GEMM");
  }

 private:
  // Of each group's B, then A, then C.
  void list_pointers(int copy) const {
    const std::size_t width = bytes_of(problem().arithmetic.dtype);
    std::vector<std::byte*> pointers(3 * count_);
    for (std::size_t i = 0; const auto& [shape, a, b, c] : groups()) {
      pointers[i] = input(1).data(copy) + b * width;
      pointers[count_ + i] = input(0).data(copy) + a * width;
      pointers[2 * count_ + i++] = output().data(copy) + c * width;
    }
    move_bytes(DeviceKind::cuda, pointers_.data(copy), static_cast<void*>(pointers.data()),
               pointers.size() * sizeof(void*));
  }

  CublasOwned<cublasHandle_t> handle_ = create_handle();
  std::size_t count_;
  Buffer workspace_;
  std::uint64_t workspace_bytes_;
  Buffer pointers_;

  // One for each group.
  std::vector<cublasOperation_t> b_order_;
  std::vector<cublasOperation_t> a_order_;
  std::vector<int> m_;
  std::vector<int> n_;
  std::vector<int> k_;
  std::vector<int> one_each_;
  std::vector<std::byte> alphas_;
  std::vector<std::byte> betas_;
};

}  // namespace

std::unique_ptr<Workload> make_cublas_grouped(const GemmProblem& problem,
                                              std::uint64_t workspace_bytes, BufferPool& pool,
                                              Description description) {
  pool.software()["cublaslt"] = cublaslt_version();
  description.configuration = {{"library", "cuBLAS"}, {"launches", std::int64_t{1}}};
  return std::make_unique<CublasGrouped>(problem, workspace_bytes, pool, std::move(description));
}

}  // namespace perclock::internal
