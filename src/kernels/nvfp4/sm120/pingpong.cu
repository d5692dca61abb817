#include "kernels/nvfp4/sm120/gemm.cuh"

namespace perclock::internal {

void launch_sm120_pingpong(const NativeProduct& product, Stream stream) {
  sm120::Gemm<128, 128, 256, cutlass::gemm::KernelTmaWarpSpecializedPingpong>::launch(product,
                                                                                      stream);
}

}  // namespace perclock::internal
