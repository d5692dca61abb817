#include "kernels/nvfp4/sm120/gemm.cuh"

namespace perclock::internal {

void launch_sm120_pingpong(const NativeGemmParams& params, Stream stream) {
  sm120::Gemm<128, 128, 256, cutlass::gemm::KernelTmaWarpSpecializedPingpong>::launch(params,
                                                                                      stream);
}

}  // namespace perclock::internal
