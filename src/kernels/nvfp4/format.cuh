#pragma once

// NVFP4's scales in a tile. Each is an unsigned E5M3, so that even the smallest is normal. Its sign
// is folded into the codes. Codes with a zero scale are stored as zero.

#include "formats/minifloat.hpp"
#include "kernels/gemm/fp4_format.cuh"
#include "kernels/ptx/bits.cuh"

namespace perclock::internal::packed {

struct Nvfp4Scales {
  static constexpr int block_steps = 1;
  static constexpr int first_bit = 4;

  /// Decoding yields code × scale / this, which is exact in BF16 and in FP16.
  static constexpr float dequant_divisor = 128;

  static constexpr std::uint32_t rebias = (127 - 22) << 3U;  // the largest gets the exponent 30

  __host__ __device__ static std::uint8_t from_e4m3(std::uint8_t scale) {
    const float magnitude = fabsf(decode_e4m3(scale));
    if (!is_finite(magnitude)) return 0xFF;
    return magnitude == 0 ? 0 : (cuda::std::bit_cast<std::uint32_t>(magnitude) >> 20U) - rebias;
  }

  __host__ __device__ static std::uint8_t to_e4m3(std::uint8_t byte) {
    if (byte == 0xFF) return e4m3_nan;
    return byte == 0 ? 0 : encode_e4m3(cuda::std::bit_cast<float>((byte + rebias) << 20U));
  }

  template <class Input>
  __device__ static std::uint32_t factors(std::uint32_t word, std::uint32_t rotation) {
    if (std::is_same_v<Input, __half>)
      return rotate_right(word, rotation + 29) & 0x7F80 * both_halves;
    return ptx::mask_and_set(rotate_right(word, rotation), 0x0FF0 * both_halves,
                             0x7000 * both_halves);
  }
};

using Nvfp4 = Fp4Format<Nvfp4Scales>;

}  // namespace perclock::internal::packed
