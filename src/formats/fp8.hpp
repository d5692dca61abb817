#pragma once

// FP8 on the CPU: E4M3 codes, and an FP32 multiplier for each rectangle of them.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "formats/matrix.hpp"

namespace perclock::internal {

struct Rectangle {
  std::size_t rows = 1;
  std::size_t columns = 1;
};

struct Fp8Matrix {
  Rectangle size;
  Rectangle block;  ///< 128×128, a row, or all; those at the edges may be cut short
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;  ///< row-major
};

/// A block of zeros gets the scale 1, and one that holds a NaN or an infinity gets NaN.
Fp8Matrix quantize_fp8(const Matrix& input, Rectangle block);

std::vector<float> dequantize_fp8(const Fp8Matrix& input);

}  // namespace perclock::internal
