#pragma once

// The stored bits of single numbers. Usable in host and device code.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>
#include <cuda/std/bit>

#include "formats/minifloat.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// The fields of a type as stored. An integer has no exponent.
struct ScalarFormat {
  int bits;
  int exponent_bits;
  int mantissa_bits;
};

__host__ __device__ constexpr ScalarFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::bf16: return {16, 8, 7};
    case DType::f16: return {16, 5, 10};
    case DType::tf32:
    case DType::f32: return {32, 8, 23};
    case DType::f64: return {64, 11, 52};
    case DType::e4m3: return {8, 4, 3};
    case DType::e5m2: return {8, 5, 2};
    case DType::e2m1: return {4, 2, 1};
    case DType::int8:
    case DType::uint8: return {8, 0, 0};
    case DType::int16: return {16, 0, 0};
    case DType::int64: return {64, 0, 0};
    case DType::int32: break;
  }
  return {32, 0, 0};
}

/// For a type of whole bytes.
__host__ __device__ constexpr std::size_t bytes_of(DType dtype) {
  return static_cast<std::size_t>(format_of(dtype).bits / 8);
}

constexpr std::uint64_t bytes_of(DType dtype, std::uint64_t elements) {
  return (elements * static_cast<std::uint64_t>(format_of(dtype).bits) + 7) / 8;
}

__host__ __device__ constexpr bool is_integer(DType dtype) {
  return format_of(dtype).exponent_bits == 0;
}

/// For a floating-point type.
__host__ __device__ constexpr int exponent_bias(DType dtype) {
  return (1 << format_of(dtype).exponent_bits) / 2 - 1;
}

inline double smallest_normal(DType dtype) {
  return is_integer(dtype) ? 0 : std::ldexp(1.0, 1 - exponent_bias(dtype));
}

/// The largest relative error of rounding to the type.
inline double unit_roundoff(DType dtype) {
  return is_integer(dtype) ? 0 : std::ldexp(1.0, -format_of(dtype).mantissa_bits - 1);
}

__host__ __device__ inline std::int64_t round_within(double value, double least, double most) {
  return static_cast<std::int64_t>(rint(fmin(fmax(value, least), most)));
}

/// Rounds to nearest, ties to even. The 8-bit types and the integers saturate.
__host__ __device__ inline std::uint64_t encode(DType dtype, double value) {
  using cuda::std::bit_cast;
  switch (dtype) {
    case DType::bf16: return __bfloat16_as_ushort(__double2bfloat16(value));
    case DType::f16: return __half_as_ushort(__double2half(value));
    case DType::tf32:
    case DType::f32: return bit_cast<std::uint32_t>(static_cast<float>(value));
    case DType::f64: return bit_cast<std::uint64_t>(value);
    case DType::e4m3: return __nv_cvt_double_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    case DType::e5m2: return __nv_cvt_double_to_fp8(value, __NV_SATFINITE, __NV_E5M2);
    case DType::e2m1: return encode_e2m1(static_cast<float>(value));
    case DType::int8: return static_cast<std::uint8_t>(round_within(value, -128, 127));
    case DType::uint8: return static_cast<std::uint8_t>(round_within(value, 0, 255));
    case DType::int16: return static_cast<std::uint16_t>(round_within(value, -32768, 32767));
    case DType::int64: return round_within(value, -0x1p63, 0x1p63 - 1024);
    case DType::int32: break;
  }
  return static_cast<std::uint32_t>(round_within(value, -0x1p31, 0x1p31 - 1));
}

/// Scales real data before quantizing it, so that its largest magnitude fills the type's range.
__host__ __device__ inline std::uint64_t encode_scaled(DType dtype, double value, double largest) {
  if (dtype == DType::e4m3) return encode(dtype, value * e4m3_largest / largest);
  if (dtype == DType::e5m2) return encode(dtype, value * 57344 / largest);
  if (dtype == DType::int8) return encode(dtype, value * 127 / largest);
  if (dtype == DType::uint8) return encode(dtype, 128 + value * 127 / largest);
  return encode(dtype, value);
}

/// Exact, but for an int64 beyond 2^53.
inline double decode(DType dtype, std::uint64_t bits) {
  using cuda::std::bit_cast;
  switch (dtype) {
    case DType::bf16:
      return __bfloat162float(__ushort_as_bfloat16(static_cast<std::uint16_t>(bits)));
    case DType::f16: return __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits)));
    case DType::tf32:
    case DType::f32: return bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::f64: return bit_cast<double>(bits);
    case DType::e4m3: return decode_e4m3(static_cast<std::uint8_t>(bits));
    case DType::e5m2:
      return __half2float(__nv_cvt_fp8_to_halfraw(static_cast<std::uint8_t>(bits), __NV_E5M2));
    case DType::e2m1: return decode_e2m1(static_cast<std::uint32_t>(bits));
    case DType::int8: return static_cast<std::int8_t>(bits);
    case DType::uint8: return static_cast<std::uint8_t>(bits);
    case DType::int16: return static_cast<std::int16_t>(bits);
    case DType::int64: return static_cast<double>(static_cast<std::int64_t>(bits));
    case DType::int32: break;
  }
  return static_cast<std::int32_t>(bits);
}

}  // namespace perclock::internal
