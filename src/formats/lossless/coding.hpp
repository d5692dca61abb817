#pragma once

// The rules of coding that the host's packer and the GPU's share, so that they give the same bytes.

#include <cmath>
#include <cstdint>

#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {

inline constexpr std::uint16_t magnitude_mask = 0x7FFF;
inline constexpr std::uint16_t binade = 0x80;
inline constexpr std::uint32_t sign_mask = 0x80808080;

/// A row's mean exponent is taken from runs of `tile_columns` weights, this far apart.
__host__ __device__ constexpr int run_spacing(int columns) {
  constexpr int most_runs = 8;
  return columns / most_runs > tile_columns ? columns / most_runs : tile_columns;
}

/// Of `count` non-zero weights, whose magnitudes' bits add up to `sum`.
__host__ __device__ inline float mean_exponent(DType type, std::uint32_t sum, std::uint32_t count) {
  const float mean = static_cast<float>(sum) / static_cast<float>(binade * (count > 0 ? count : 1));
  // The kernel needs a shift that suits E4M3's range, even in a row of zeros or NaNs.
  return type == DType::e4m3 ? fminf(fmaxf(mean, 118), 136) : mean;
}

/// `shift_offset` is from 0 to 2, since a pattern drops the exponent's lowest bit.
__host__ __device__ inline std::uint8_t shift_for(float mean_exponent, float shift_offset) {
  // Of the 31 binades that a pattern spans, this leaves about 8 above a row's typical weight.
  constexpr float target_exponent = 23;
  return static_cast<std::uint8_t>(
      fminf(fmaxf(mean_exponent + shift_offset - target_exponent, 0), largest_shift));
}

/// Subtracts the shift from an exponent, and sets bits of `lost` unless that is lossless. It is
/// branch-free signed 16-bit arithmetic, which vectorises on any CPU.
__host__ __device__ inline std::uint16_t shifted_down(std::uint16_t bits, int shift,
                                                      std::int16_t& lost) {
  const auto taken = static_cast<std::int16_t>(shift * binade);
  const auto least = static_cast<std::int16_t>(taken + binade);
  const auto most = static_cast<std::int16_t>(taken + 32 * binade - 1);
  const auto magnitude = static_cast<std::int16_t>(bits & magnitude_mask);
  const std::int16_t raised = magnitude > least ? magnitude : least;
  const bool is_zero = magnitude == 0;
  lost =
      static_cast<std::int16_t>(lost | (is_zero ? 0 : magnitude ^ (raised < most ? raised : most)));
  return bits - (is_zero ? 0 : taken);
}

/// Padding repeats the first weight of a tile's row, which seldom adds an exception. It meets
/// zeros, so it must be finite.
__host__ __device__ constexpr std::uint16_t padding_after(std::uint16_t first) {
  constexpr std::uint16_t exponent = 0x7F80;
  return (first & exponent) == exponent ? 0 : first;
}

/// The fewest low codes (an even number) to reassign, so that each exception and each quad that
/// used one of them gets its own; or `table_codes` if no number will do. `count_up_to(code)` counts
/// quads.
template <class Count>
__host__ __device__ int replaced_codes(const Count& count_up_to) {
  for (int replaced = 0; replaced < table_codes;) {
    const int needed = count_up_to(replaced > 0 ? replaced - 1 : 0);
    if (needed <= replaced) return replaced;
    replaced = needed + needed % 2;
  }
  return table_codes;
}

/// The four nibbles of a word's bytes, in 16 bits, and back.
__host__ __device__ constexpr std::uint16_t compact(std::uint32_t pattern) {
  return pattern | pattern >> 12U;
}
__host__ __device__ constexpr std::uint32_t spread(std::uint32_t nibbles) {
  return (nibbles | nibbles << 12U) & pattern_mask;
}

/// The patterns of two quads, as the table and fixed-width tiles hold them.
__host__ __device__ constexpr std::uint32_t pattern_pair(std::uint32_t even, std::uint32_t odd) {
  return (even & pattern_mask) | (odd & pattern_mask) << 4U;
}

}  // namespace perclock::internal::lossless
