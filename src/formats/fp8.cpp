#include "formats/fp8.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "formats/minifloat.hpp"

namespace perclock::internal {
namespace {

std::size_t block_of(const Fp8Matrix& matrix, std::size_t row, std::size_t column) {
  return row / matrix.block.rows * divide_up(matrix.size.columns, matrix.block.columns) +
         column / matrix.block.columns;
}

}  // namespace

Fp8Matrix quantize_fp8(const Matrix& input, Rectangle block) {
  const Rectangle size{static_cast<std::size_t>(input.rows),
                       static_cast<std::size_t>(input.columns)};
  Fp8Matrix out{size, block, std::vector<std::uint8_t>(size.rows * size.columns)};
  std::vector<AbsMax> abs_maxes(divide_up(size.rows, block.rows) *
                                divide_up(size.columns, block.columns));
  std::vector<float> values(size.columns);
  for (std::size_t row = 0; row < size.rows; ++row) {
    read_floats(input, row, 0, values);
    for (std::size_t column = 0; column < size.columns; column += block.columns) {
      const AbsMax part = abs_max_of(
          std::span(values).subspan(column, std::min(block.columns, size.columns - column)));
      AbsMax& whole = abs_maxes[block_of(out, row, column)];
      whole = {std::max(whole.largest, part.largest), whole.is_finite && part.is_finite};
    }
  }
  for (const AbsMax& abs_max : abs_maxes) {
    const float scale = abs_max.is_finite ? abs_max.largest / e4m3_largest : NAN;
    out.scales.push_back(scale == 0 ? 1 : scale);
  }
  for (std::size_t row = 0; row < size.rows; ++row) {
    read_floats(input, row, 0, values);
    for (std::size_t column = 0; column < size.columns; ++column) {
      out.codes[row * size.columns + column] =
          encode_e4m3(values[column] / out.scales[block_of(out, row, column)]);
    }
  }
  return out;
}

std::vector<float> dequantize_fp8(const Fp8Matrix& input) {
  std::vector<float> out(input.codes.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = decode_e4m3(input.codes[i]) *
             input.scales[block_of(input, i / input.size.columns, i % input.size.columns)];
  }
  return out;
}

}  // namespace perclock::internal
