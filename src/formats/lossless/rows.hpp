#pragma once

// The weights of a row as BF16, and what a shift makes of them.

#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

/// From a row of a bf16 or e4m3 matrix on the host, from a column on. A NaN keeps its sign.
void read_bits(const Matrix& matrix, std::size_t row, std::size_t column,
               std::span<std::uint16_t> out);

/// The mean of the exponent fields of a row's non-zero weights, with their mantissas as fractions.
/// Of a long row it takes a sample.
float level_of(const Matrix& matrix, std::size_t row);

/// `phase` is from 0 to 2, since a pattern counts binades in twos.
std::uint8_t shift_for(float level, float phase);

/// Writes the weights with the shift taken off, and says whether that loses nothing.
bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out);

/// The four nibbles of a word's bytes, in 16 bits, and back.
constexpr std::uint16_t compact(std::uint32_t pattern) { return pattern | pattern >> 12U; }
constexpr std::uint32_t spread(std::uint32_t nibbles) {
  return (nibbles | nibbles << 12U) & 0x0F0F0F0FU;
}

}  // namespace perclock::internal::lossless
