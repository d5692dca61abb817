// cuBLAS is column-major, and a row-major matrix is its own transpose to it. So this asks for
// Cᵀ = Bᵀ·Aᵀ, and B is the first operand of every call.

#include "bench/workloads/gemm/cublaslt_matmul.hpp"

#include <algorithm>

#include "base/cuda/cublaslt.hpp"
#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

struct Attribute {
  cublasLtMatmulAlgoConfigAttributes_t id;
  std::size_t bytes;
};

// In the order of AlgorithmField.
constexpr std::array<Attribute, AlgorithmConfig().size()> attributes{{
    {CUBLASLT_ALGO_CONFIG_ID, 4},
    {CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
    {CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
    {CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
    {CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
    {CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
    {CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
    {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
    {CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2},
}};

AlgorithmConfig config_of(const cublasLtMatmulAlgo_t& algorithm) {
  AlgorithmConfig config{};
  for (std::size_t i = 0; i < attributes.size(); ++i) {
    std::int32_t value = 0;
    std::size_t written = 0;
    check_cublas(cublaslt().cublasLtMatmulAlgoConfigGetAttribute(
                     &algorithm, attributes.at(i).id, &value, attributes.at(i).bytes, &written),
                 "reading an algorithm");
    config.at(i) = value;
  }
  return config;
}

CublasOwned<cublasLtMatrixLayout_t> describe_operand(DType dtype, std::uint64_t rows,
                                                     std::uint64_t columns, bool transposed) {
  const std::uint64_t contiguous = transposed ? rows : columns;
  return describe_matrix(cuda_type(dtype), contiguous, transposed ? columns : rows, contiguous);
}

const char* requirements(const GemmProblem& problem) {
  const DType dtype = problem.arithmetic.dtype;
  if (problem.scaling != Scaling::none)
    return "; perclock devices lists the scalings that it has; try M, N and K multiples of 128";
  if (dtype == DType::e4m3) {
    return "; e4m3 needs sm_89 or newer: try layout=nt, with N and K multiples of 16";
  }
  return dtype == DType::int8 ? "; try layout=nt, with N and K multiples of 4" : "";
}

}  // namespace

cublasComputeType_t compute_type(Arithmetic arithmetic) {
  if (arithmetic.dtype == DType::tf32) return CUBLAS_COMPUTE_32F_FAST_TF32;
  switch (arithmetic.accumulate) {
    case DType::f16: return CUBLAS_COMPUTE_16F;
    case DType::f64: return CUBLAS_COMPUTE_64F;
    case DType::int32: return CUBLAS_COMPUTE_32I;
    default: return CUBLAS_COMPUTE_32F;
  }
}

cublasLtMatmulMatrixScale_t scale_mode(Scaling scaling, bool is_b) {
  switch (scaling) {
    case Scaling::row: return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    case Scaling::block:
      return is_b ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F
                  : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    case Scaling::mxfp4:
    case Scaling::mxfp8: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    case Scaling::nvfp4: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
    case Scaling::none: break;
  }
  return CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
}

CublasOwned<cublasLtMatmulDesc_t> CublasLtMatmul::describe_operation(const GemmProblem& problem) {
  auto operation =
      describe_matmul(compute_type(problem.arithmetic), cuda_type(problem.arithmetic.accumulate));
  cublasLtMatmulDesc_t raw = operation.get();
  set_attribute(raw, CUBLASLT_MATMUL_DESC_TRANSA,
                transposes_b(problem.layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
  set_attribute(raw, CUBLASLT_MATMUL_DESC_TRANSB,
                transposes_a(problem.layout) ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (problem.scaling != Scaling::none) {
    set_attribute(raw, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                  scale_mode(problem.scaling, /*is_b=*/true));
    set_attribute(raw, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                  scale_mode(problem.scaling, /*is_b=*/false));
  }
  return operation;
}

CublasLtMatmul::CublasLtMatmul(const GemmProblem& problem, const AlgorithmChoice& choice,
                               std::uint64_t workspace_bytes)
    : arithmetic_(problem.arithmetic),
      workspace_bytes_(workspace_bytes),
      one_(encode(arithmetic_.accumulate, 1)),
      handle_(create_cublas_handle()),
      operation_(describe_operation(problem)),
      a_(describe_operand(arithmetic_.dtype, problem.shape.m, problem.shape.k,
                          transposes_a(problem.layout))),
      b_(describe_operand(arithmetic_.dtype, problem.shape.k, problem.shape.n,
                          transposes_b(problem.layout))),
      c_(describe_operand(output_type(arithmetic_.dtype), problem.shape.m, problem.shape.n,
                          false)) {
  if (problem.scaling != Scaling::none) {
    stand_in_scales_ = allocate_on_device(1);
    use_scales(stand_in_scales_.get(), stand_in_scales_.get());
  }
  const std::vector<cublasLtMatmulAlgo_t> ranked = ranked_algorithms();
  if (const auto* const wanted = std::get_if<AlgorithmConfig>(&choice)) {
    algorithm_ = configure(*wanted);
    const auto found = std::ranges::find(ranked, *wanted, config_of);
    if (found != ranked.end()) rank_ = found - ranked.begin();
    return;
  }

  const std::size_t rank = std::get<std::size_t>(choice);
  if (ranked.empty()) {
    throw InputError(
        formatted("cuBLASLt has no algorithm for it on this GPU{}", requirements(problem)));
  }
  if (rank >= ranked.size()) {
    throw InputError(
        formatted("cuBLASLt ranks only algo=0 to algo={} for it on this GPU", ranked.size() - 1));
  }
  algorithm_ = ranked[rank];
  rank_ = rank;
}

std::vector<cublasLtMatmulAlgo_t> CublasLtMatmul::ranked_algorithms() const {
  // Always ask for as many, so that a rank does not depend on which rank is wanted.
  return rank_algorithms(handle_.get(), operation_.get(), b_.get(), a_.get(), c_.get(),
                         {workspace_bytes_}, max_ranked_algorithms);
}

cublasLtMatmulAlgo_t CublasLtMatmul::configure(const AlgorithmConfig& config) const {
  const CublasLt& lt = cublaslt();
  const cudaDataType_t input = cuda_type(arithmetic_.dtype);
  const cudaDataType_t output = cuda_type(output_type(arithmetic_.dtype));
  cublasLtMatmulAlgo_t algorithm{};
  bool accepted =
      lt.cublasLtMatmulAlgoInit(handle_.get(), compute_type(arithmetic_),
                                cuda_type(arithmetic_.accumulate), input, input, output, output,
                                static_cast<int>(config[0]), &algorithm) == CUBLAS_STATUS_SUCCESS;
  for (std::size_t i = 1; accepted && i < attributes.size(); ++i) {
    accepted =
        lt.cublasLtMatmulAlgoConfigSetAttribute(&algorithm, attributes.at(i).id, &config.at(i),
                                                attributes.at(i).bytes) == CUBLAS_STATUS_SUCCESS;
  }
  cublasLtMatmulHeuristicResult_t verdict{};
  if (!accepted || config_of(algorithm) != config ||
      lt.cublasLtMatmulAlgoCheck(handle_.get(), operation_.get(), b_.get(), a_.get(), c_.get(),
                                 c_.get(), &algorithm, &verdict) != CUBLAS_STATUS_SUCCESS) {
    throw InputError("cuBLASLt rejects this configuration here; give a rank, such as algo=0");
  }
  if (verdict.workspaceSize > workspace_bytes_) {
    throw InputError(formatted("this configuration needs workspace={}", verdict.workspaceSize));
  }
  return algorithm;
}

AlgorithmConfig CublasLtMatmul::config() const { return config_of(algorithm_); }

bool CublasLtMatmul::rounds_partial_sums() const {
  const std::int64_t scheme = config().at(static_cast<std::size_t>(AlgorithmField::reduction));
  return scheme == CUBLASLT_REDUCTION_SCHEME_INPLACE ||
         scheme == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
}

void CublasLtMatmul::use_scales(const void* a, const void* b) const {
  set_attribute(operation_.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b);
  set_attribute(operation_.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a);
}

void CublasLtMatmul::launch(Stream stream, const std::byte* a, const std::byte* b, std::byte* c,
                            std::byte* workspace) const {
  constexpr std::uint64_t zero = 0;
  check_cublas(cublaslt().cublasLtMatmul(handle_.get(), operation_.get(), &one_, b, b_.get(), a,
                                         a_.get(), &zero, c, c_.get(), c, c_.get(), &algorithm_,
                                         workspace, workspace_bytes_, stream),
               "launching a GEMM");
}

}  // namespace perclock::internal
