#include "kernels/gemm/sm80_mma.hpp"

#include "base/units.hpp"
#include "kernels/gemm/launch.hpp"

namespace perclock::internal {

void launch_mma(const TileFormat& format, const TileParams& params, const MmaPlan& plan,
                Stream stream) {
  void* argument = const_cast<TileParams*>(&params);
  launch_gemm({.what = "launching the mma kernel",
               .kernel = format.mma_kernel(params.x_type, plan),
               .blocks = dim3(divide_up(params.weights.rows, plan.rows),
                              divide_up(params.tokens, plan.tokens)),
               .threads = 32 * plan.warps,
               .shared_bytes = sizeof(float) * plan.warps * plan.tokens * plan.rows},
              {&argument, 1}, params.dependent_launch, stream);
}

}  // namespace perclock::internal
