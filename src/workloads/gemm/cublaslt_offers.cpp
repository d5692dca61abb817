#include "workloads/gemm/cublaslt_offers.hpp"

#include <array>
#include <memory>
#include <optional>

#include "runtime/cublaslt.hpp"
#include "runtime/cuda_handles.hpp"
#include "workloads/gemm/algorithm.hpp"
#include "workloads/gemm/cublaslt_matmul.hpp"

namespace perclock::internal {
namespace {

constexpr std::int64_t size = 4096;
constexpr std::uint64_t workspace_bytes = std::uint64_t{32} << 20U;

struct Question {
  const char* dtype;
  const char* accumulate;
  cudaDataType_t input;
  cudaDataType_t output;
  cublasComputeType_t compute;
  cudaDataType_t alpha;
  std::optional<Scaling> scaling;  // none is by tensor
};

constexpr Question narrow(const char* dtype, cudaDataType_t input, Scaling scaling) {
  return {dtype, "f32", input, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F, scaling};
}

constexpr auto questions = std::to_array<Question>({
    {"f64", "f64", CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F},
    {"f32", "f32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
    {"tf32", "f32", CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F},
    {"bf16", "f32", CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F},
    {"f16", "f32", CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F},
    {"f16", "f16", CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F, CUDA_R_16F},
    {"int8", "int32", CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, CUDA_R_32I},
    narrow("e4m3", CUDA_R_8F_E4M3, Scaling::none),
    narrow("e4m3", CUDA_R_8F_E4M3, Scaling::row),
    narrow("e4m3", CUDA_R_8F_E4M3, Scaling::block),
    narrow("e4m3", CUDA_R_8F_E4M3, Scaling::mxfp8),
    narrow("e5m2", CUDA_R_8F_E5M2, Scaling::none),
    narrow("e2m1", CUDA_R_4F_E2M1, Scaling::nvfp4),
});

// cuBLAS is column-major, so its first operand is B.
int count_algorithms(cublasLtHandle_t handle, const Question& question, Layout layout,
                     const void* scales) {
  const CublasLt& lt = cublaslt();
  const auto operation = describe_matmul(question.compute, question.alpha);
  bool accepted = true;
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    accepted &= lt.cublasLtMatmulDescSetAttribute(operation.get(), attribute,
                                                  static_cast<const void*>(&value),
                                                  sizeof(value)) == CUBLAS_STATUS_SUCCESS;
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, transposes_b(layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, transposes_a(layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (question.scaling) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, scale_mode(*question.scaling, /*is_b=*/true));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, scale_mode(*question.scaling, /*is_b=*/false));
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales);
  }
  if (!accepted) return 0;

  const auto input = describe_matrix(question.input, size, size, size);
  const auto output = describe_matrix(question.output, size, size, size);
  const auto ranked = rank_algorithms(handle, operation.get(), input.get(), input.get(),
                                      output.get(), {workspace_bytes}, max_ranked_algorithms);
  return static_cast<int>(ranked.size());
}

}  // namespace

std::vector<GemmOffer> ask_cublaslt() {
  const auto handle = create_cublas_handle();
  const DeviceMemory scales = allocate_on_device(size * size / 16);
  std::vector<GemmOffer> offers;
  for (const Question& question : questions) {
    for (const Layout layout : {Layout::nt, Layout::nn, Layout::tn, Layout::tt}) {
      GemmOffer offer{question.dtype, question.accumulate,
                      std::string(question.scaling == Scaling::none
                                      ? "tensor"
                                      : name_of(question.scaling.value_or(Scaling::none))),
                      std::string(name_of(layout))};
      try {
        offer.algorithms = count_algorithms(handle.get(), question, layout, scales.get());
      } catch (const DeviceError& error) {
        offer.algorithms = Unknown{error.what()};
      }
      offers.push_back(offer);
    }
  }
  return offers;
}

}  // namespace perclock::internal
