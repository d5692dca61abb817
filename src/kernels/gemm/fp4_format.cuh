#pragma once

// The weight format of E2M1 codes under block scales. NVFP4 and MXFP4 supply only the scales.
//
// A tile starts with its codes, as words [step][row / 2][q], where q is lane % 4. A word is one
// lane's A fragment: two rows, at columns 2q, 2q + 1, 2q + 8 and 2q + 9 of the step. The scales
// follow, as words [row / 2][block / 2], each with a byte for both rows of two blocks.
//
// A word's bits are arranged so that eight weights become four scaled BF16 pairs in twelve
// instructions. With its sign at bit 15 and its magnitude at bits 8 to 6, a code is a BF16 of 2⁻¹²⁶
// times its value. A word holds three pairs in that form, rotated by 0, 3 and 6 bits. The fourth
// pair uses bits 0, 1, 3 and 4 of each half, and one multiplication moves them all into place.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/bit>
#include <type_traits>

#include "kernels/gemm/tiles.hpp"
#include "kernels/ptx/bits.cuh"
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

/// The A fragment of a word of codes. `factors` is a pair of Input, with one for each row.
template <class Input>
__device__ Words<4> decode_codes(std::uint32_t codes, std::uint32_t factors) {
  constexpr bool is_f16 = std::is_same_v<Input, __half>;
  using Pair = std::conditional_t<is_f16, __half2, __nv_bfloat162>;
  constexpr std::uint32_t magnitude_mask = 0x01C0 * both_halves;
  constexpr std::uint32_t spread = 1U << 2U | 1U << 7U | 1U << 12U;
  Pair both_rows;
  memcpy(static_cast<void*>(&both_rows), &factors, sizeof both_rows);

  // The pipe for logic is the busiest, so a multiplication stands in for one rotation.
  const std::uint32_t rotated = rotate_right(codes, 6);
  Words<4> fragment{codes, ptx::mul_lo(rotated, 8), rotated, (codes & 0x1B * both_halves) * spread};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    std::uint32_t bits = fragment[i] & (magnitude_mask | 0x8000 * both_halves);
    if (is_f16)
      bits += 7 * (fragment[i] & magnitude_mask);  // FP16's exponent starts three bits higher
    Pair pair;
    memcpy(static_cast<void*>(&pair), &bits, sizeof pair);
    pair =
        __hmul2(pair, i % 2 == 0 ? Pair(both_rows.x, both_rows.x) : Pair(both_rows.y, both_rows.y));
    memcpy(&fragment[i], static_cast<const void*>(&pair), sizeof pair);
  }
  return fragment;
}

/// A block of one row. The codes are as checkpoints hold them, and the scale as a tile does.
template <int Steps>
struct Fp4Block {
  cuda::std::array<std::uint64_t, Steps> codes{};
  std::uint8_t scale = 0;
};

/// `Scales` has `block_steps`, the k-steps that share a scale; `first_bit`, where the first byte of
/// a word starts; and `factors<Input>(word, rotation)`, for the block that the rotation brings
/// there.
template <class Scales>
struct Fp4Format : Scales {
  using Scales::block_steps;
  using Block = Fp4Block<block_steps>;

  static constexpr int step_bytes = tile_rows * step_columns / 2;
  static constexpr int code_bytes = tile_steps * step_bytes;
  static constexpr int word_steps = 2 * block_steps;
  static constexpr int row_pair_words = tile_steps / word_steps;
  static constexpr int tile_bytes = code_bytes + tile_rows / 2 * row_pair_words * 4;

  // For the wgmma loop.
  using Weights = packed::Weights;
  static constexpr int boxes = 2;
  static constexpr int slab_rows = panel_rows;
  static constexpr int scratch_bytes = 0;
  __device__ static void prefetch(const Weights& /*weights*/) {}
  __device__ static void specialize(Weights& weights) { weights.tile_bytes = tile_bytes; }

  /// Offsets in a tile of the four code words, and of the scale word, for a row pair and k-step.
  __host__ __device__ static constexpr int codes_offset(int row_pair, int step) {
    return step * step_bytes + row_pair * 16;
  }
  __host__ __device__ static constexpr int scales_offset(int row_pair, int step) {
    return code_bytes + row_pair * row_pair_words * 4 + step / word_steps * 4;
  }
  __host__ __device__ static constexpr int half_scales_offset(int half) {
    return scales_offset(0, half * half_steps) - scales_offset(0, 0);
  }
  __host__ __device__ static constexpr std::uint32_t rotation(int step) {
    return 8 * (step / block_steps % 2);
  }

  /// For wgmma: a lane's fragments of half a tile.
  struct HalfTile {
    Words<half_steps> codes;
    Words<half_steps / word_steps> scales;

    template <class Input>
    __device__ Words<4> fragment(int step) const {
      return decode_codes<Input>(
          codes[step], Scales::template factors<Input>(scales[step / word_steps], rotation(step)));
    }
  };

  /// Reads them from shared memory.
  class HalfTileReader {
   public:
    __device__ HalfTileReader(const Weights& /*weights*/, const WarpPlace& place) {
      const int offset = place.weights_offset + place.warp * tile_bytes;
      const auto lane = static_cast<int>(threadIdx.x % 32);
      codes_ = ptx::keep_in_register(offset + lane * 16);
      scales_ = ptx::keep_in_register(offset + scales_offset(lane / 4, 0));
    }

    __device__ HalfTile load(std::uint32_t stage, int half) const {
      const std::uint32_t scales = stage + scales_ + half_scales_offset(half);
      HalfTile loaded{ptx::ldmatrix_x4(stage + codes_ + codes_offset(0, half * half_steps))};
      if constexpr (word_steps == half_steps) {
        loaded.scales = {ptx::ld_shared(scales)};
      } else {
        loaded.scales = ptx::ld_shared_v2(scales);
      }
      return loaded;
    }

   private:
    std::uint32_t codes_;
    std::uint32_t scales_;
  };

  /// For mma: a whole k-step of two rows, from global memory. Each quarter of it is a fragment.
  struct Step {
    Words<4> codes;
    std::uint32_t scales;

    template <class Input>
    __device__ Words<4> fragment(int quarter, int step) const {
      return decode_codes<Input>(codes[quarter],
                                 Scales::template factors<Input>(scales, rotation(step)));
    }
  };

  /// Reads the same step of any tile's first half, or the one that lies `half_steps` later.
  class StepReader {
   public:
    __device__ StepReader(int row_pair, int step)
        : codes_(codes_offset(row_pair, step)), scales_(scales_offset(row_pair, step)) {}

    __device__ Step load(const std::byte* tile, int half) const {
      return {ptx::ld_global_v4(tile + codes_ + codes_offset(0, half * half_steps)),
              *reinterpret_cast<const std::uint32_t*>(tile + scales_ + half_scales_offset(half))};
    }

   private:
    int codes_;
    int scales_;
  };

  /// The block of a tile's row that starts at that step.
  __host__ __device__ static Block read_block(const std::byte* tile, int row, int step) {
    const auto word = *reinterpret_cast<const std::uint32_t*>(tile + scales_offset(row / 2, step));
    Block block{{},
                static_cast<std::uint8_t>(rotate_right(word, rotation(step)) >>
                                          (Scales::first_bit + row % 2 * 16))};
    for (std::uint64_t& codes : block.codes) {
      const auto words = cuda::std::bit_cast<Words<4>>(
          *reinterpret_cast<const uint4*>(tile + codes_offset(row / 2, step++)));
      for (int byte = 0; byte < 8; ++byte)
        codes |= std::uint64_t{unpack_pair(words[byte % 4], byte / 4 * 2 + row % 2)} << (8 * byte);
    }
    return block;
  }

  /// Writes the scale word that starts at that step, and its codes. Blocks are by [block][row % 2].
  __host__ __device__ static void write_blocks(std::byte* tile, int row_pair, int first_step,
                                               const cuda::std::array<Block, 4>& blocks) {
    std::uint32_t scales = 0;
    for (int step = 0; step < word_steps; ++step) {
      Words<4> words{};
      for (int odd = 0; odd < 2; ++odd) {
        const Block& block = blocks[step / block_steps * 2 + odd];
        const std::uint64_t codes = block.codes[step % block_steps];
        for (int byte = 0; byte < 8; ++byte)
          words[byte % 4] |= pack_pair(codes >> (8 * byte) & 0xFFU, byte / 4 * 2 + odd);
        scales |= rotate_right(std::uint32_t{block.scale} << (Scales::first_bit + odd * 16),
                               32 - rotation(step));
      }
      *reinterpret_cast<uint4*>(tile + codes_offset(row_pair, first_step + step)) = {
          words[0], words[1], words[2], words[3]};
    }
    *reinterpret_cast<std::uint32_t*>(tile + scales_offset(row_pair, first_step)) = scales;
  }
};

}  // namespace perclock::internal::packed
