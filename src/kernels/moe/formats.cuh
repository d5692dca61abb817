#pragma once

#include "kernels/moe/grouped.hpp"
#include "kernels/mxfp4/format.cuh"
#include "kernels/nvfp4/format.cuh"

namespace perclock::internal::experts {

/// The address of the kernel that `pick<Format, Input>()` returns.
template <class Pick>
const void* kernel_for(const KernelTypes& types, const Pick& pick) {
  const auto of_format = [&]<class Fp4>() {
    return reinterpret_cast<const void*>(types.x_type == DType::f16
                                             ? pick.template operator()<Fp4, __half>()
                                             : pick.template operator()<Fp4, __nv_bfloat16>());
  };
  return types.format == Format(Fp4Kind::nvfp4) ? of_format.template operator()<packed::Nvfp4>()
                                                : of_format.template operator()<packed::Mxfp4>();
}

}  // namespace perclock::internal::experts
