#include "kernels/gemm/sm80_mma.hpp"

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"

namespace perclock::internal {

void launch_mma(const TileFormat& format, const TileParams& params, const MmaPlan& plan,
                Stream stream) {
  const cudaLaunchConfig_t config{
      .gridDim =
          dim3(divide_up(params.weights.rows, plan.rows), divide_up(params.tokens, plan.tokens)),
      .blockDim = dim3(32 * plan.warps),
      .dynamicSmemBytes = sizeof(float) * plan.warps * plan.tokens * plan.rows,
      .stream = stream};
  void* argument = const_cast<TileParams*>(&params);
  check_cuda(cudaLaunchKernelExC(&config, format.mma_kernel(params.x_type, plan), &argument),
             "launching the mma kernel");
}

}  // namespace perclock::internal
