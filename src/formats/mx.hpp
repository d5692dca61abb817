#pragma once

// MX formats: 32 elements along a row share a scale that is a power of two. This has MXFP8.

#include <cstdint>
#include <vector>

#include "formats/matrix.hpp"
#include "formats/minifloat.hpp"

namespace perclock::internal {

inline constexpr int mx_block = 32;

/// The least E8M0 under which no element saturates, as in ModelOpt; the OCP's rule rounds it down.
__host__ __device__ inline std::uint8_t mx_scale(float amax, float largest_element) {
  const float least = amax / largest_element;
  if (least <= 0x1p-127F) return 0;
  return (cuda::std::bit_cast<std::uint32_t>(least) + 0x7FFFFFU) >> 23U;
}

struct Mxfp8Matrix {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;  ///< row-major
};

/// A block that holds a NaN or an infinity gets the NaN scale.
Mxfp8Matrix quantize_mxfp8(const Matrix& input);

}  // namespace perclock::internal
