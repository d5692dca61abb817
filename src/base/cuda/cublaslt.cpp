#include "base/cuda/cublaslt.hpp"

#include "base/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

const CublasLt& cublaslt() {
  static const CublasLt functions;
  return functions;
}

void check_cublas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError("cuBLASLt failed while " + std::string(doing) + ": " +
                    cublaslt().cublasLtGetStatusString(status));
}

std::string cublaslt_version() {
  const std::size_t version = cublaslt().cublasLtGetVersion();
  return formatted("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

cudaDataType_t cuda_type(DType dtype) {
  switch (dtype) {
    case DType::bf16: return CUDA_R_16BF;
    case DType::f16: return CUDA_R_16F;
    case DType::tf32:
    case DType::f32: return CUDA_R_32F;
    case DType::f64: return CUDA_R_64F;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    case DType::e2m1: return CUDA_R_4F_E2M1;
    case DType::int8: return CUDA_R_8I;
    case DType::uint8: return CUDA_R_8U;
    case DType::int16: return CUDA_R_16I;
    case DType::int64: return CUDA_R_64I;
    case DType::int32: break;
  }
  return CUDA_R_32I;
}

CublasOwned<cublasLtHandle_t> create_cublas_handle() {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublaslt().cublasLtCreate(&handle), "starting");
  return {handle, cublaslt().cublasLtDestroy};
}

CublasOwned<cublasLtMatmulDesc_t> describe_matmul(cublasComputeType_t compute,
                                                  cudaDataType_t alpha) {
  cublasLtMatmulDesc_t operation = nullptr;
  check_cublas(cublaslt().cublasLtMatmulDescCreate(&operation, compute, alpha),
               "describing a GEMM");
  return {operation, cublaslt().cublasLtMatmulDescDestroy};
}

CublasOwned<cublasLtMatrixLayout_t> describe_matrix(cudaDataType_t type, std::uint64_t contiguous,
                                                    std::uint64_t lines, std::uint64_t stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublaslt().cublasLtMatrixLayoutCreate(&layout, type, contiguous, lines,
                                                     static_cast<std::int64_t>(stride)),
               "describing a matrix");
  return {layout, cublaslt().cublasLtMatrixLayoutDestroy};
}

std::vector<cublasLtMatmulAlgo_t> rank_algorithms(cublasLtHandle_t handle,
                                                  cublasLtMatmulDesc_t operation,
                                                  cublasLtMatrixLayout_t first,
                                                  cublasLtMatrixLayout_t second,
                                                  cublasLtMatrixLayout_t output,
                                                  const AlgorithmLimits& limits, std::size_t most) {
  const CublasLt& lt = cublaslt();
  cublasLtMatmulPreference_t raw = nullptr;
  check_cublas(lt.cublasLtMatmulPreferenceCreate(&raw), "creating a preference");
  const CublasOwned<cublasLtMatmulPreference_t> preference(raw, lt.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check_cublas(lt.cublasLtMatmulPreferenceSetAttribute(raw, attribute, &value, sizeof value),
                 "limiting its algorithms");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, limits.workspace_bytes);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, limits.reductions);
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(matrix, limits.alignment);

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  const cublasStatus_t status =
      lt.cublasLtMatmulAlgoGetHeuristic(handle, operation, first, second, output, output, raw,
                                        static_cast<int>(results.size()), results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  check_cublas(status, "ranking its algorithms");

  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (int i = 0; i < count; ++i) algorithms.push_back(results[i].algo);
  return algorithms;
}

}  // namespace perclock::internal
