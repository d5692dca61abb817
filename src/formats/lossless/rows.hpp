#pragma once

// Reads a row's weights as BF16, and shifts their exponents.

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
float mean_exponent_of(const Matrix& matrix, std::size_t row);

/// `shift_offset` is from 0 to 2, since a pattern drops the exponent's lowest bit.
std::uint8_t shift_for(float mean_exponent, float shift_offset);

/// Subtracts the shift from each exponent. Returns whether that is lossless.
bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out);

/// The four nibbles of a word's bytes, in 16 bits, and back.
constexpr std::uint16_t compact(std::uint32_t pattern) { return pattern | pattern >> 12U; }
constexpr std::uint32_t spread(std::uint32_t nibbles) {
  return (nibbles | nibbles << 12U) & 0x0F0F0F0FU;
}

}  // namespace perclock::internal::lossless
