#pragma once

// Runs of E2M1 codes: two to a byte, the even one in the low half.

#include <span>

#include "formats/minifloat.hpp"

namespace perclock::internal {

inline void pack_e2m1(std::span<const float> values, float scale, std::uint8_t* codes) {
  for (std::size_t i = 0; i < values.size(); i += 2) {
    codes[i / 2] = static_cast<std::uint8_t>(encode_e2m1(values[i] / scale) |
                                             encode_e2m1(values[i + 1] / scale) << 4U);
  }
}

inline void unpack_e2m1(const std::uint8_t* codes, float scale, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = decode_e2m1(codes[i / 2] >> (i % 2 * 4)) * scale;
}

}  // namespace perclock::internal
