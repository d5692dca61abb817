#include "kernels/lossless/block_format.cuh"
#include "kernels/moe/lossless/kinds.cuh"
#include "kernels/moe/sm90.cuh"

namespace perclock::internal::experts {
namespace {

const void* wgmma_kernel_for(const KernelTypes& types, int capacity) {
  return lossless_kernel_for(types, [&]<lossless::Kind Of, class Input>() {
    return grouped_wgmma::kernel_for<lossless::FormatOf<Of>, Input>(capacity);
  });
}

}  // namespace

void load_lossless_wgmma(int shared_bytes) {
  using lossless::Kind;
  for (const Kind kind : {Kind::bf16, Kind::fp8, Kind::fp8_block}) {
    for (const DType type : {DType::bf16, DType::f16}) {
      for (const int capacity : {few_wgmma_tokens, many_wgmma_tokens})
        grouped_wgmma::allow_shared_bytes(wgmma_kernel_for({kind, type}, capacity), shared_bytes);
    }
  }
}

void launch_grouped_wgmma(const KernelTypes& types, const LosslessGemm& gemm, const WgmmaPlan& plan,
                          Stream stream) {
  grouped_wgmma::launch(wgmma_kernel_for(types, plan.tokens), gemm, plan, stream);
}

}  // namespace perclock::internal::experts
