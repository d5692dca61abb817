#include "kernels/nvfp4/sm120/gemm.cuh"

namespace perclock::internal {

void launch_sm120_wide(const NativeGemmParams& params, Stream stream) {
  sm120::Gemm<128, 256, 128, cutlass::gemm::KernelTmaWarpSpecializedCooperative>::launch(params,
                                                                                         stream);
}

}  // namespace perclock::internal
