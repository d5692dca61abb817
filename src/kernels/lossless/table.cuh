#pragma once

// A warp's copy of the table, in shared memory, with a tile's exceptions written over its start.

#include "formats/lossless/coding.hpp"
#include "kernels/lossless/reader.cuh"

namespace perclock::internal::lossless {

inline constexpr int table_bytes = table_codes * sizeof(std::uint32_t);

/// `Raise` is added to the high byte of each weight that is not zero.
template <int Raise = 0>
class WarpTable {
 public:
  __device__ explicit WarpTable(std::uint32_t address) : address_(address) {}

  __device__ std::uint32_t address() const { return address_; }

  /// Of one of a word's two patterns.
  __device__ static std::uint32_t highs_in(std::uint32_t patterns, int which) {
    const std::uint32_t highs = patterns >> (4 * which) & pattern_mask;
    return highs + ((highs + pattern_mask) & 0x10101010U) * (Raise / 0x10);
  }

  __device__ void put(int word, std::uint32_t patterns) const {
    ptx::st_shared_v2(address_ + word * sizeof(Words<2>),
                      {highs_in(patterns, 0), highs_in(patterns, 1)});
  }

  /// Few tiles overwrite more than one word per lane. The next tile restores those words.
  __device__ bool needs_extra_words(int side_words) const {
    return max(side_words, overwritten_words_) > lanes;
  }

  __device__ void put_extra_words(const Weights& weights, std::uint32_t side_start,
                                  int side_words) {
#pragma unroll 1
    for (int word = lanes + lane_id(); word < max(side_words, overwritten_words_); word += lanes)
      put(word, (word < side_words ? weights.side + side_start : weights.table)[word]);
    overwritten_words_ = side_words;
  }

  __device__ static std::uint32_t selector_of(int lane_row) {
    return sizeof(std::uint32_t) << (8 * lane_row);
  }

  /// One dp4a selects the code's byte, scales it and adds the table's address.
  __device__ std::uint32_t look_up(std::uint32_t codes, std::uint32_t selector) const {
    return ptx::ld_shared(__dp4a(codes, selector, address_));
  }

 private:
  std::uint32_t address_;
  int overwritten_words_ = 0;
};

/// A quad's two BF16 pairs.
__device__ inline Words<2> join_bytes(std::uint32_t highs, std::uint32_t lows) {
  return {__byte_perm(lows, highs, 0x5140), __byte_perm(lows, highs, 0x7362)};
}

/// From a word of the plane that holds that row's.
template <DType Type>
__device__ std::uint32_t lows_in(std::uint32_t word, int lane_row) {
  return Type == DType::bf16 ? word : word << (lane_row % 2 * 4) & 0xF0F0F0F0U;
}

}  // namespace perclock::internal::lossless
