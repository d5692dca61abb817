#pragma once

// E4M3 as BF16 and back, without loss. Usable in host and device code.

#include <cstdint>

#include "formats/minifloat.hpp"

namespace perclock::internal::lossless {

/// The low four bits are zero, and a NaN keeps its sign. The host's compiler can vectorise it.
__host__ __device__ inline std::uint16_t widen_e4m3(std::uint8_t code) {
  const auto magnitude = static_cast<std::int16_t>(code & 0x7FU);
  const auto where = [](bool holds, int bits) {
    return static_cast<std::uint16_t>(-static_cast<int>(holds) & bits);
  };
  // Each subnormal binade has half the codes of the next, so its steps are twice as wide.
  const std::uint16_t bits = 0x3C00 + 16 * magnitude - where(magnitude < 8, 16 * (8 - magnitude)) -
                             where(magnitude < 4, 32 * (4 - magnitude)) - where(magnitude < 2, 64);
  return where(magnitude != 0, bits) | where(magnitude == std::int16_t{e4m3_nan}, 0x7FF0) |
         (code & 0x80U) << 8U;
}

__host__ __device__ inline std::uint8_t narrow_to_e4m3(std::uint32_t bits) {
  const std::uint32_t exponent = bits >> 7U & 0xFFU;
  const std::uint32_t mantissa = bits >> 4U & 7U;
  std::uint32_t magnitude = (exponent - 120) << 3U | mantissa;
  if (exponent <= 120) magnitude = exponent == 0 ? 0 : (8 | mantissa) >> (121 - exponent);
  if (exponent == 0xFF) magnitude = e4m3_nan;
  return magnitude | (bits >> 8U & 0x80U);
}

}  // namespace perclock::internal::lossless
