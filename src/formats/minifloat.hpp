#pragma once

// The codes and scales of block-scaled formats. Usable in host and device code.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>
#include <cuda/std/bit>
#include <cuda/std/limits>

namespace perclock::internal {

inline constexpr float e2m1_largest = 6;
inline constexpr float e4m3_largest = 448;
inline constexpr float e4m3_smallest = 0x1p-9F;
inline constexpr std::uint8_t e4m3_nan = 0x7F;
inline constexpr std::uint8_t e8m0_nan = 0xFF;
inline constexpr int e8m0_bias = 127;

__host__ __device__ inline bool is_finite(float value) {
  return fabsf(value) <= cuda::std::numeric_limits<float>::max();
}

/// To nearest, ties to even, saturating. As in ModelOpt, -0 gives code 0 and any other negative
/// value keeps its sign.
__host__ __device__ inline std::uint8_t encode_e2m1(float value) {
  const float magnitude = fabsf(value);
  int code = 7;
  for (const bool is_below :
       {magnitude <= 5, magnitude < 3.5F, magnitude <= 2.5F, magnitude < 1.75F, magnitude <= 1.25F,
        magnitude < 0.75F, magnitude <= 0.25F}) {
    code -= static_cast<int>(is_below);
  }
  return static_cast<std::uint8_t>(code | (value < 0 ? 8 : 0));
}

/// Reads the low four bits.
__host__ __device__ inline float decode_e2m1(std::uint32_t code) {
  constexpr std::uint32_t halves = 0xC8643210;  // twice the value of each code, four bits each
  const float magnitude = 0.5F * static_cast<float>(halves >> (4 * (code & 7U)) & 15U);
  return (code & 8U) != 0 ? -magnitude : magnitude;
}

/// To nearest, ties to even, saturating.
__host__ __device__ inline std::uint8_t encode_e4m3(float value) {
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

__host__ __device__ inline float decode_e4m3(std::uint8_t code) {
  return __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3));
}

__host__ __device__ inline float decode_e8m0(std::uint8_t code) {
  if (code == 0) return 0x1p-127F;
  return code == e8m0_nan ? NAN : cuda::std::bit_cast<float>(std::uint32_t{code} << 23U);
}

/// A product that no compiler fuses with a sum, so that the CPU and the GPU round alike.
__host__ __device__ inline float unfused_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

}  // namespace perclock::internal
