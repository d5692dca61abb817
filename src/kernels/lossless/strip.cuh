#pragma once

// What a *reader* hands to a kernel. A reader walks a warp through the tiles of one panel:
//
//   Reader(weights, panel, depth, stride, table)   `table` is 1 KiB of the warp's shared memory
//   load_first()           starts the loads of a tile
//   prepare(tile)          waits for DRAM, so a kernel starts its own loads before it
//   load_next()            starts the loads of the tile `stride` further on
//   decode(tile, visit)    calls visit(half, strip) for both halves of that tile
//   column_of(half)        where this lane's strip starts in a tile
//   factor(own_row)        by which that row's strips are too small

#include <cuda_bf16.h>

#include <cuda/std/bit>

#include "kernels/lossless/weights.hpp"
#include "kernels/ptx/loads.cuh"

namespace perclock::internal::lossless {

using cuda::std::array;
using ptx::Words;

/// Eight neighbours in each of a lane's rows, as pairs of BF16.
using Strip = array<Words<4>, lane_rows>;

inline constexpr std::uint32_t both_halves = 0x10001;

__device__ inline int own_lane() { return static_cast<int>(threadIdx.x % lanes); }

/// The compiler then knows that all lanes agree on it.
__device__ inline int own_warp() {
  return static_cast<int>(__shfl_sync(~0U, threadIdx.x / lanes, 0));
}

__device__ inline std::uint32_t read_half(const void* from, int index) {
  return __ldg(static_cast<const std::uint16_t*>(from) + index);
}

/// Eight elements, read one by one, for rows that are not aligned. From `count` on they are zero.
template <class Read>
__device__ Words<4> load_eight(const void* from, int count, Read read) {
  Words<4> pairs{};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) pairs[i / 2] |= read(from, i) << (i % 2 * 16);
  }
  return pairs;
}

/// Subnormals count.
__device__ inline std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  __nv_bfloat162 first;
  __nv_bfloat162 second;
  memcpy(static_cast<void*>(&first), &a, sizeof a);
  memcpy(static_cast<void*>(&second), &b, sizeof b);
  first = __hmul2(first, second);
  memcpy(&a, &first, sizeof a);
  return a;
}

/// 2 to that power, twice.
__device__ constexpr std::uint32_t pair_of_powers(int exponent) {
  return static_cast<std::uint32_t>(127 + exponent) * (both_halves << 7U);
}

/// Exact for what E4M3 can hold.
__device__ inline std::uint32_t as_f16_pair(std::uint32_t bf16_pair) {
  const std::uint32_t rebiased = multiply_pairs(bf16_pair, pair_of_powers(15 - 127));
  return (rebiased << 3U & 0x7FF8 * both_halves) | (bf16_pair & 0x8000 * both_halves);
}

}  // namespace perclock::internal::lossless
