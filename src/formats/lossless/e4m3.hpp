#pragma once

// E4M3 as BF16 and back, without loss. Usable in host and device code.

#include <cstdint>
#include <cuda/std/bit>

#include "formats/minifloat.hpp"

namespace perclock::internal::lossless {

/// The low four bits are zero, and a NaN keeps its sign.
__host__ __device__ inline std::uint16_t widen_e4m3(std::uint32_t code) {
  const std::uint32_t size = code & 0x7FU;
  const std::uint32_t bits =
      size == e4m3_nan ? 0x7FF0 : cuda::std::bit_cast<std::uint32_t>(decode_e4m3(size)) >> 16U;
  return bits | (code & 0x80U) << 8U;
}

__host__ __device__ inline std::uint8_t narrow_to_e4m3(std::uint32_t bits) {
  const std::uint32_t exponent = bits >> 7U & 0xFFU;
  const std::uint32_t mantissa = bits >> 4U & 7U;
  std::uint32_t size = (exponent - 120) << 3U | mantissa;
  if (exponent <= 120) size = exponent == 0 ? 0 : (8 | mantissa) >> (121 - exponent);
  if (exponent == 0xFF) size = e4m3_nan;
  return size | (bits >> 8U & 0x80U);
}

}  // namespace perclock::internal::lossless
