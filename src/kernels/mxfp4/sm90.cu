#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/mxfp4/format.cuh"
#include "kernels/mxfp4/repack.hpp"

namespace perclock::internal {

const void* mxfp4_wgmma_kernel(DType x_type, int tokens) {
  return wgmma_loop::kernel_for<packed::Mxfp4>(x_type, tokens);
}

}  // namespace perclock::internal
