#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/nvfp4/format.cuh"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal {

const void* nvfp4_wgmma_kernel(DType x_type, int tokens) {
  return wgmma_loop::kernel_for<packed::Nvfp4>(x_type, tokens);
}

}  // namespace perclock::internal
