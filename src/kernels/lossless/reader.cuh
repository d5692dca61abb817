#pragma once

// A *reader* is a warp's tile iterator over one panel. Its interface:
//
//   Reader(weights, panel, k_tile, stride, table)   `table` is 1 KiB of the warp's shared memory
//   load_first()           issues the loads of the first tile
//   fill_table(tile)       stalls on DRAM, so a kernel issues its own loads first
//   load_next()            issues the loads of the tile `stride` k-tiles further on
//   decode(tile, visit)    calls visit(half, fragment) for both halves of that tile
//   column_of(half)        the first of eight columns of a tile that this lane holds
//   splits_steps           whether a fragment has four of each eight, in place of its own eight
//   factor(lane_row)       what that row's accumulators must be multiplied by

#include <cuda_bf16.h>

#include <cuda/std/bit>

#include "kernels/lossless/weights.hpp"
#include "kernels/ptx/loads.cuh"

namespace perclock::internal::lossless {

using cuda::std::array;
using ptx::Words;

/// Eight weights from each of a lane's rows, as BF16 pairs.
using WeightFrag = array<Words<4>, lane_rows>;

/// From each half's own eight columns to the fragments of a reader that splits steps: two quads
/// each.
__device__ inline void to_quads(Words<4>& first, Words<4>& second) {
  const Words<4> kept = first;
  first = {kept[0], second[0], kept[1], second[1]};
  second = {kept[2], second[2], kept[3], second[3]};
}

__device__ inline void from_quads(Words<4>& first, Words<4>& second) {
  const Words<4> kept = first;
  first = {kept[0], kept[2], second[0], second[2]};
  second = {kept[1], kept[3], second[1], second[3]};
}

inline constexpr std::uint32_t both_halves = 0x10001;

__device__ inline int lane_id() { return static_cast<int>(threadIdx.x % lanes); }

/// The shuffle tells the compiler that the index is warp-uniform.
__device__ inline int warp_id() {
  return static_cast<int>(__shfl_sync(~0U, threadIdx.x / lanes, 0));
}

__device__ inline std::uint32_t read_u16(const void* from, int index) {
  return __ldg(static_cast<const std::uint16_t*>(from) + index);
}

/// Eight scalar loads, for unaligned rows. Elements from `count` on are zero.
template <class Read>
__device__ Words<4> load_eight(const void* from, int count, Read read) {
  Words<4> pairs{};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) pairs[i / 2] |= read(from, i) << (i % 2 * 16);
  }
  return pairs;
}

/// Does not flush subnormals to zero.
__device__ inline std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  __nv_bfloat162 first;
  __nv_bfloat162 second;
  memcpy(static_cast<void*>(&first), &a, sizeof a);
  memcpy(static_cast<void*>(&second), &b, sizeof b);
  first = __hmul2(first, second);
  memcpy(&a, static_cast<const void*>(&first), sizeof a);
  return a;
}

/// 2^exponent in both halves of a BF16 pair.
__device__ constexpr std::uint32_t pair_of_powers(int exponent) {
  return static_cast<std::uint32_t>(127 + exponent) * (both_halves << 7U);
}

/// Exact for what E4M3 can hold.
__device__ inline std::uint32_t as_f16_pair(std::uint32_t bf16_pair) {
  const std::uint32_t rebiased = multiply_pairs(bf16_pair, pair_of_powers(15 - 127));
  return (rebiased << 3U & 0x7FF8 * both_halves) | (bf16_pair & 0x8000 * both_halves);
}

}  // namespace perclock::internal::lossless
