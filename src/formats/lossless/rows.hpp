#pragma once

// Reads a row's weights as BF16, and shifts their exponents.

#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/lossless/coding.hpp"
#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

/// From a row of a bf16 or e4m3 matrix on the host, from a column on. A NaN keeps its sign.
void read_bits(const Matrix& matrix, std::size_t row, std::size_t column,
               std::span<std::uint16_t> out);

/// The mean of the exponent fields of a row's non-zero weights, with their mantissas as fractions.
/// Of a long row it takes a sample.
float mean_exponent_of(const Matrix& matrix, std::size_t row);

/// Subtracts the shift from each exponent. Returns whether that is lossless.
bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out);

/// Reorders each k-step so that its quads follow each other.
void gather_quads(std::span<std::uint16_t> bits);

}  // namespace perclock::internal::lossless
