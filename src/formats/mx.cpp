#include "formats/mx.hpp"

#include <algorithm>
#include <array>

#include "formats/scale_grid.hpp"

namespace perclock::internal {

Mxfp8Matrix quantize_mxfp8(const Matrix& input) {
  const ScaleGrid grid =
      scale_grid("MXFP8", mx_block, input.rows, input.columns, ScaleLayout::rows);
  Mxfp8Matrix out{std::vector<std::uint8_t>(grid.blocks() * mx_block),
                  std::vector(grid.blocks(), e8m0_nan)};
  std::array<float, mx_block> values{};
  for (std::size_t block = 0; block < grid.blocks(); ++block) {
    read_floats(input, block / grid.columns, block % grid.columns * mx_block, values);
    const AbsMax abs_max = abs_max_of(values);
    if (!abs_max.is_finite) continue;
    out.scales[block] = mx_scale(abs_max.largest, e4m3_largest);
    const float scale = decode_e8m0(out.scales[block]);
    std::ranges::transform(values, &out.codes[block * mx_block],
                           [&](float x) { return encode_e4m3(x / scale); });
  }
  return out;
}

}  // namespace perclock::internal
