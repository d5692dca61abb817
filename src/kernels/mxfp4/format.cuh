#pragma once

// MXFP4's scales in a tile. A row's own scale takes out the largest of them, which is stored as
// 254, and the others lie below that. A byte is then the exponent of a BF16 factor, and its low
// five bits are that of an FP16 one. A block of zeros is stored under 254, and a NaN one as zeros
// under 255.

#include "kernels/gemm/fp4_format.cuh"

namespace perclock::internal::packed {

struct Mxfp4Scales {
  static constexpr int block_steps = 2;
  static constexpr int first_bit = 7;
  static constexpr int largest = 254;
  static constexpr int not_a_number = 255;

  /// Of a row whose largest E8M0 scale is `top`, which must be 2 or more.
  __host__ __device__ static float row_scale(int top) {
    return cuda::std::bit_cast<float>((top - 1) << 23);
  }

  /// What to add to a byte of that row, to get its E8M0.
  __host__ __device__ static int offset(float row_scale) {
    return (cuda::std::bit_cast<int>(row_scale) >> 23) + 1 - largest;
  }

  __device__ static float whole_scale(std::uint8_t byte, float row_scale) {
    return byte == not_a_number ? NAN : ldexpf(1, byte + offset(row_scale) - 127);
  }

  template <class Input>
  __device__ static std::uint32_t factors(std::uint32_t word, std::uint32_t rotation) {
    return std::is_same_v<Input, __half> ? rotate_right(word, rotation + 29) & 0x7C00 * both_halves
                                         : rotate_right(word, rotation) & 0x7F80 * both_halves;
  }
};

using Mxfp4 = Fp4Format<Mxfp4Scales>;

}  // namespace perclock::internal::packed
