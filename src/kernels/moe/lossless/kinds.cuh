#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/moe/grouped.hpp"

namespace perclock::internal::experts {

/// The address of the kernel that `pick<Kind, Input>()` returns. BF16 weights take only BF16.
template <class Pick>
const void* lossless_kernel_for(const KernelTypes& types, const Pick& pick) {
  using enum lossless::Kind;
  const auto of_kind = [&]<lossless::Kind Of>() {
    if constexpr (Of != bf16) {
      if (types.x_type == DType::f16)
        return reinterpret_cast<const void*>(pick.template operator()<Of, __half>());
    }
    return reinterpret_cast<const void*>(pick.template operator()<Of, __nv_bfloat16>());
  };
  if (types.format == Format(bf16)) return of_kind.template operator()<bf16>();
  return types.format == Format(fp8) ? of_kind.template operator()<fp8>()
                                     : of_kind.template operator()<fp8_block>();
}

}  // namespace perclock::internal::experts
