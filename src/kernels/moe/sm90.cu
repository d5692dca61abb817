#include "kernels/moe/formats.cuh"
#include "kernels/moe/sm90.cuh"

namespace perclock::internal::experts {
namespace {

const void* wgmma_kernel_for(const KernelTypes& types, int capacity) {
  return kernel_for(types, [&]<class Fp4, class Input>() {
    return grouped_wgmma::kernel_for<Fp4, Input>(capacity);
  });
}

}  // namespace

void load_fp4_wgmma(int shared_bytes) {
  for (const Fp4Kind kind : {Fp4Kind::nvfp4, Fp4Kind::mxfp4}) {
    for (const DType type : {DType::bf16, DType::f16}) {
      for (const int capacity : {few_wgmma_tokens, many_wgmma_tokens})
        grouped_wgmma::allow_shared_bytes(wgmma_kernel_for({kind, type}, capacity), shared_bytes);
    }
  }
}

void launch_grouped_wgmma(const KernelTypes& types, const Fp4Gemm& gemm, const WgmmaPlan& plan,
                          Stream stream) {
  grouped_wgmma::launch(wgmma_kernel_for(types, plan.tokens), gemm, plan, stream);
}

}  // namespace perclock::internal::experts
