#pragma once

// The bits of a packed word. They are arranged so that eight weights become four scaled BF16 pairs
// in twelve instructions.
//
// With its sign at bit 15 and its magnitude at bits 8 to 6, a code is a BF16 of 2⁻¹²⁶ times its
// value. A word holds three pairs in that form, rotated by 0, 3 and 6 bits. The fourth pair uses
// bits 0, 1, 3 and 4 of each half, and one multiplication moves them all into place.
//
// A scale is stored as unsigned E5M3, so that even the smallest is normal. Its sign is folded into
// the codes. Codes with a zero scale are stored as zero.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/bit>
#include <type_traits>

#include "formats/minifloat.hpp"
#include "kernels/nvfp4/packed.hpp"
#include "kernels/ptx/loads.cuh"

namespace perclock::internal::packed {

using ptx::Words;

constexpr std::uint32_t both_halves = 0x10001;

__host__ __device__ inline std::uint32_t rotate_right(std::uint32_t word, std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(word, word, bits);
#else
  return cuda::std::rotr(word, static_cast<int>(bits));
#endif
}

// One lop3. With two immediates, the compiler would emit two instructions.
__device__ inline std::uint32_t mask_and_set(std::uint32_t word, std::uint32_t mask,
                                             std::uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, (0xF0 & 0xCC) | 0xAA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

/// Moves a byte's two codes to their bits in a word. `pair` is the register of the A fragment.
__host__ __device__ inline std::uint32_t pack_pair(std::uint32_t byte, int pair) {
  const std::uint32_t codes = (byte & 15U) | byte >> 4U << 16U;
  const std::uint32_t signs = codes & 8 * both_halves;
  if (pair == 3) return signs | (codes & 6 * both_halves) >> 1U | (codes & both_halves) << 4U;
  return rotate_right(signs << 12U | (codes & 7 * both_halves) << 6U, 32 - 3 * pair);
}

__host__ __device__ inline std::uint32_t unpack_pair(std::uint32_t word, int pair) {
  const std::uint32_t rotated = rotate_right(word, 3 * pair);
  const std::uint32_t codes =
      pair == 3
          ? (word & 8 * both_halves) | (word << 1U & 6 * both_halves) | (word >> 4U & both_halves)
          : (rotated >> 12U & 8 * both_halves) | (rotated >> 6U & 7 * both_halves);
  return (codes & 15U) | codes >> 16U << 4U;
}

constexpr std::uint32_t rebias = (127 - 22) << 3U;  // the largest scale gets the exponent 30

/// Moves an E4M3 scale to its bits in a word.
__host__ __device__ inline std::uint32_t pack_scale(std::uint8_t scale, int step, bool is_odd_row) {
  const float magnitude = fabsf(decode_e4m3(scale));
  std::uint32_t byte =
      magnitude == 0 ? 0 : (cuda::std::bit_cast<std::uint32_t>(magnitude) >> 20U) - rebias;
  if (!is_finite(magnitude)) byte = 0xFF;
  return rotate_right(byte << (is_odd_row ? 20U : 4U), 32 - 8 * (step % 2));
}

__host__ __device__ inline std::uint8_t unpack_scale(std::uint32_t word, int step,
                                                     bool is_odd_row) {
  const std::uint32_t byte = rotate_right(word, 8 * (step % 2)) >> (is_odd_row ? 20U : 4U) & 0xFFU;
  if (byte == 0xFF) return e4m3_nan;
  return byte == 0 ? 0 : encode_e4m3(cuda::std::bit_cast<float>((byte + rebias) << 20U));
}

/// A tile's packed weights for one row pair and k-step.
struct PackedStep {
  Words<4> codes;
  std::uint32_t scales;
};

__device__ inline PackedStep load_step(const std::byte* codes, const std::byte* scales) {
  return {ptx::ld_global_nc_v4(codes), __ldg(reinterpret_cast<const std::uint32_t*>(scales))};
}

/// The A fragment of a step, from its word of codes and its word of scales.
template <class Input>
__device__ Words<4> dequantize_fragment(std::uint32_t codes, std::uint32_t scales, int step) {
  constexpr bool is_f16 = std::is_same_v<Input, __half>;
  using Pair = std::conditional_t<is_f16, __half2, __nv_bfloat162>;
  constexpr std::uint32_t magnitude_mask = 0x01C0 * both_halves;
  constexpr std::uint32_t spread = 1U << 2U | 1U << 7U | 1U << 12U;

  const std::uint32_t rotation = 8 * (step % 2);
  const std::uint32_t scale_bits = is_f16
                                       ? rotate_right(scales, rotation + 29) & 0x7F80 * both_halves
                                       : mask_and_set(rotate_right(scales, rotation),
                                                      0x0FF0 * both_halves, 0x7000 * both_halves);
  Pair both_rows;
  memcpy(static_cast<void*>(&both_rows), &scale_bits, sizeof both_rows);

  Words<4> fragment{codes, rotate_right(codes, 3), rotate_right(codes, 6),
                    (codes & 0x1B * both_halves) * spread};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    std::uint32_t bits = fragment[i] & (magnitude_mask | 0x8000 * both_halves);
    if (is_f16)
      bits += 7 * (fragment[i] & magnitude_mask);  // FP16's exponent starts three bits higher
    Pair pair;
    memcpy(static_cast<void*>(&pair), &bits, sizeof pair);
    pair =
        __hmul2(pair, i % 2 == 0 ? Pair(both_rows.x, both_rows.x) : Pair(both_rows.y, both_rows.y));
    memcpy(&fragment[i], &pair, sizeof pair);
  }
  return fragment;
}

}  // namespace perclock::internal::packed
