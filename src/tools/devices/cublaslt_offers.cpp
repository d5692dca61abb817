#include "tools/devices/cublaslt_offers.hpp"

#include <array>
#include <optional>

#include "base/cuda/cublaslt.hpp"
#include "base/cuda/runtime.hpp"
#include "bench/workloads/gemm/algorithm.hpp"
#include "bench/workloads/gemm/cublaslt_matmul.hpp"

namespace perclock::internal {
namespace {

constexpr std::int64_t size = 4096;
constexpr std::uint64_t offered_workspace_bytes = std::uint64_t{32} << 20U;

struct Question {
  Arithmetic arithmetic;
  std::optional<Scaling> scaling;  // none is by tensor
};

constexpr auto questions = std::to_array<Question>({
    {{DType::f64, DType::f64}},
    {{DType::f32, DType::f32}},
    {{DType::tf32, DType::f32}},
    {{DType::bf16, DType::f32}},
    {{DType::f16, DType::f32}},
    {{DType::f16, DType::f16}},
    {{DType::int8, DType::int32}},
    {{DType::e4m3, DType::f32}, Scaling::none},
    {{DType::e4m3, DType::f32}, Scaling::row},
    {{DType::e4m3, DType::f32}, Scaling::block},
    {{DType::e4m3, DType::f32}, Scaling::mxfp8},
    {{DType::e5m2, DType::f32}, Scaling::none},
    {{DType::e2m1, DType::f32}, Scaling::nvfp4},
});

// cuBLAS is column-major, so its first operand is B.
int count_algorithms(cublasLtHandle_t handle, const Question& question, Layout layout,
                     const void* scales) {
  const CublasLt& lt = cublaslt();
  const auto [dtype, accumulate] = question.arithmetic;
  const auto operation = describe_matmul(compute_type(question.arithmetic), cuda_type(accumulate));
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

  const auto input = describe_matrix(cuda_type(dtype), size, size, size);
  const auto output = describe_matrix(cuda_type(output_type(dtype)), size, size, size);
  const auto ranked =
      rank_algorithms(handle, operation.get(), input.get(), input.get(), output.get(),
                      {offered_workspace_bytes}, max_ranked_algorithms);
  return static_cast<int>(ranked.size());
}

}  // namespace

std::vector<GemmOffer> ask_cublaslt() {
  const auto handle = create_cublas_handle();
  const DeviceMemory scales = allocate_on_device(size * size / 16);
  std::vector<GemmOffer> offers;
  for (const Question& question : questions) {
    for (const Layout layout : {Layout::nt, Layout::nn, Layout::tn, Layout::tt}) {
      GemmOffer offer{std::string(name_of(question.arithmetic.dtype)),
                      std::string(name_of(question.arithmetic.accumulate)),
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
