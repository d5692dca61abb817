#include "formats/mx.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/e2m1_codes.hpp"

namespace perclock::internal {
namespace {

std::size_t block_bytes(MxElement element) {
  return element == MxElement::e2m1 ? mx_block / 2 : mx_block;
}

std::uint8_t scale_for(float largest, MxElement element) {
  const float least = largest / (element == MxElement::e2m1 ? e2m1_largest : e4m3_largest);
  if (least == 0) return 0;
  int exponent = 0;
  if (std::frexp(least, &exponent) == 0.5F) --exponent;
  return static_cast<std::uint8_t>(std::max(exponent + e8m0_bias, 0));
}

}  // namespace

MxMatrix quantize_mx(const Matrix& input, MxElement element, ScaleLayout layout) {
  const ScaleGrid grid = scale_grid(element == MxElement::e2m1 ? "MXFP4" : "MXFP8", mx_block,
                                    input.rows, input.columns, layout);
  MxMatrix out{element, grid, std::vector<std::uint8_t>(grid.blocks() * block_bytes(element)),
               std::vector<std::uint8_t>(grid.bytes())};
  std::array<float, mx_block> values{};
  for (std::size_t block = 0; block < grid.blocks(); ++block) {
    const std::size_t row = block / grid.columns;
    const std::size_t column = block % grid.columns;
    read_floats(input, row, column * mx_block, values);
    const AbsMax abs_max = abs_max_of(values);
    const std::uint8_t code = abs_max.is_finite ? scale_for(abs_max.largest, element) : e8m0_nan;
    out.scales[grid.offset(row, column)] = code;
    if (!abs_max.is_finite) continue;
    std::uint8_t* const codes = &out.codes[block * block_bytes(element)];
    const float scale = decode_e8m0(code);
    if (element == MxElement::e2m1) {
      pack_e2m1(values, scale, codes);
    } else {
      std::ranges::transform(values, codes, [&](float x) { return encode_e4m3(x / scale); });
    }
  }
  return out;
}

std::vector<float> dequantize_mx(const MxMatrix& input) {
  const ScaleGrid& grid = input.grid;
  std::vector<float> out(grid.blocks() * mx_block);
  for (std::size_t block = 0; block < grid.blocks(); ++block) {
    const float scale =
        decode_e8m0(input.scales[grid.offset(block / grid.columns, block % grid.columns)]);
    const std::uint8_t* const codes = &input.codes[block * block_bytes(input.element)];
    const std::span values(&out[block * mx_block], mx_block);
    if (input.element == MxElement::e2m1) {
      unpack_e2m1(codes, scale, values);
    } else {
      std::transform(codes, codes + mx_block, values.begin(),
                     [&](std::uint8_t code) { return decode_e4m3(code) * scale; });
    }
  }
  return out;
}

}  // namespace perclock::internal
