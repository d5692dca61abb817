#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/moe/params.hpp"

namespace perclock::internal::experts {

/// −1 for any id that names no expert.
__device__ inline int expert_of(const Routing& routing, int slot) {
  const std::int64_t id = routing.id_type == DType::int64
                              ? static_cast<const std::int64_t*>(routing.ids)[slot]
                              : static_cast<const std::int32_t*>(routing.ids)[slot];
  return id >= 0 && id < routing.experts ? static_cast<int>(id) : -1;
}

__device__ inline float float_of(std::uint16_t bits, DType type) {
  return type == DType::f16 ? __half2float(__ushort_as_half(bits))
                            : __bfloat162float(__ushort_as_bfloat16(bits));
}

__device__ inline float weight_of(const Routing& routing, int slot) {
  if (routing.weight_type == DType::f32) return static_cast<const float*>(routing.weights)[slot];
  return float_of(static_cast<const std::uint16_t*>(routing.weights)[slot], routing.weight_type);
}

}  // namespace perclock::internal::experts
