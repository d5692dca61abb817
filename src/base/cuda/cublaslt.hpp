#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/cuda/shared_library.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// The cuBLASLt functions that perclock calls, under their own names.
struct CublasLt {
  SharedLibrary library{"libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR),
                        toolkit_library_folders(),
                        "set CUDA_HOME to a CUDA toolkit of that version"};

  // NOLINTBEGIN(readability-identifier-naming)
  PERCLOCK_LOAD(cublasLtCreate);
  PERCLOCK_LOAD(cublasLtDestroy);
  PERCLOCK_LOAD(cublasLtGetStatusString);
  PERCLOCK_LOAD(cublasLtGetVersion);
  PERCLOCK_LOAD(cublasLtMatmul);
  PERCLOCK_LOAD(cublasLtMatmulAlgoCheck);
  PERCLOCK_LOAD(cublasLtMatmulAlgoConfigGetAttribute);
  PERCLOCK_LOAD(cublasLtMatmulAlgoConfigSetAttribute);
  PERCLOCK_LOAD(cublasLtMatmulAlgoGetHeuristic);
  PERCLOCK_LOAD(cublasLtMatmulAlgoInit);
  PERCLOCK_LOAD(cublasLtMatmulDescCreate);
  PERCLOCK_LOAD(cublasLtMatmulDescDestroy);
  PERCLOCK_LOAD(cublasLtMatmulDescSetAttribute);
  PERCLOCK_LOAD(cublasLtMatmulPreferenceCreate);
  PERCLOCK_LOAD(cublasLtMatmulPreferenceDestroy);
  PERCLOCK_LOAD(cublasLtMatmulPreferenceSetAttribute);
  PERCLOCK_LOAD(cublasLtMatrixLayoutCreate);
  PERCLOCK_LOAD(cublasLtMatrixLayoutDestroy);
  // NOLINTEND(readability-identifier-naming)
};

/// Opens the library on first use. Throws DeviceError if it is missing.
const CublasLt& cublaslt();

/// Throws DeviceError unless the call succeeded. `doing` completes "cuBLASLt failed while ...".
void check_cublas(cublasStatus_t status, std::string_view doing);

/// Such as "13.1.0".
std::string cublaslt_version();

cudaDataType_t cuda_type(DType dtype);

template <class Handle>
using CublasOwned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

CublasOwned<cublasLtHandle_t> create_cublas_handle();
CublasOwned<cublasLtMatmulDesc_t> describe_matmul(cublasComputeType_t compute,
                                                  cudaDataType_t alpha);

/// Of `lines` runs of `contiguous` elements, which start `stride` elements apart.
CublasOwned<cublasLtMatrixLayout_t> describe_matrix(cudaDataType_t type, std::uint64_t contiguous,
                                                    std::uint64_t lines, std::uint64_t stride);

template <class Value>
void set_attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                   const Value& value) {
  check_cublas(cublaslt().cublasLtMatmulDescSetAttribute(
                   operation, attribute, static_cast<const void*>(&value), sizeof value),
               "describing a GEMM");
}

/// The defaults are cuBLASLt's own.
struct AlgorithmLimits {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t alignment = 256;                              ///< of every matrix
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;  ///< how parts of K may be added
};

/// What the heuristics offer, best first; none if the GEMM is unsupported. The operands are in
/// cuBLAS's order.
std::vector<cublasLtMatmulAlgo_t> rank_algorithms(cublasLtHandle_t handle,
                                                  cublasLtMatmulDesc_t operation,
                                                  cublasLtMatrixLayout_t first,
                                                  cublasLtMatrixLayout_t second,
                                                  cublasLtMatrixLayout_t output,
                                                  const AlgorithmLimits& limits, std::size_t most);

}  // namespace perclock::internal
