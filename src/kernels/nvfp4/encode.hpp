#pragma once

// Quantizes one NVFP4 block without a division per element. It also compiles for the host, so that
// tests can compare it with the reference without a GPU.

#include <cuda_bf16.h>

#include <cuda/std/array>
#include <cuda/std/bit>
#include <type_traits>

#include "formats/nvfp4.hpp"

namespace perclock::internal {

using BlockValues = cuda::std::array<float, nvfp4_block>;

struct EncodedBlock {
  cuda::std::array<std::uint32_t, 2> codes{};
  std::uint8_t scale = e4m3_nan;
};

/// Up to this divisor, no quotient of a non-zero Input underflows to zero and so loses its sign.
template <class Input>
inline constexpr float max_fast_divisor = std::is_same_v<Input, float> ? 1.0F : 0x1p15F;
inline constexpr float min_fast_divisor = 0x1p-60F;

/// The eight codes from `first` on, where no quotient reaches 7.
__host__ __device__ inline std::uint32_t fast_codes(const BlockValues& values, int first,
                                                    float divisor, float reciprocal) {
  using cuda::std::bit_cast;
  constexpr float round_magic = 0x1p23F;  // adding it rounds to an integer in the low bits
  std::uint32_t codes = 0;
  for (int i = first + 7; i >= first; --i) {
    // With a correctly rounded reciprocal, one correction gives the correctly rounded quotient
    // (Brisebarre, Muller and Raina, 2004). It also turns -0 into 0.
    const float guess = values[i] * reciprocal;
    const float quotient = fmaf(fmaf(-divisor, guess, values[i]), reciprocal, guess);
    // The code is concave and piecewise linear in the magnitude: the minimum of three lines.
    const float magnitude = fabsf(quotient);
    const float code = fminf(fminf(fmaf(magnitude, 2, round_magic), magnitude + (round_magic + 2)),
                             fmaf(magnitude, 0.5F, round_magic + 4));
    codes = (codes << 1U | bit_cast<std::uint32_t>(quotient) >> 31U) * 8 +
            bit_cast<std::uint32_t>(code);
  }
  return codes - bit_cast<std::uint32_t>(round_magic) * 0x11111111U;
}

/// `amax` is the block's largest magnitude. It is not finite if any value is not.
template <class Input, bool Search = false>
__host__ __device__ EncodedBlock encode_block(const BlockValues& values, float amax,
                                              float global_scale) {
  if (!is_finite(amax) || !is_valid_scale(global_scale)) return {};
  EncodedBlock block{{},
                     Search ? nvfp4_searched_scale(values.data(), amax, global_scale)
                            : nvfp4_block_scale(amax, global_scale)};
  const float divisor = decode_e4m3(block.scale) * global_scale;
  if (divisor >= min_fast_divisor && divisor <= max_fast_divisor<Input> && amax < 6.9F * divisor) {
    const float reciprocal = 1 / divisor;
    block.codes = {fast_codes(values, 0, divisor, reciprocal),
                   fast_codes(values, 8, divisor, reciprocal)};
    return block;
  }
  for (int i = 0; i < nvfp4_block; ++i)
    block.codes[i / 8] |= std::uint32_t{encode_e2m1(values[i] / divisor)} << (i % 8 * 4);
  return block;
}

}  // namespace perclock::internal
