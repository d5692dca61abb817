#include "formats/nvfp4.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/parallel.hpp"
#include "formats/e2m1_codes.hpp"

namespace perclock::internal {
namespace {

using Block = std::array<float, nvfp4_block>;

ScaleGrid checked_grid(const nvfp4::Quantized& quantized, const void* values) {
  const ScaleGrid grid = nvfp4_grid(quantized.rows, quantized.columns, quantized.scale_layout);
  if (grid.blocks() > 0 && (quantized.codes == nullptr || quantized.scales == nullptr ||
                            quantized.global_scale == nullptr || values == nullptr)) {
    throw InputError(
        "the values, codes, scales and global scale each need memory, and one is null");
  }
  return grid;
}

void require_valid_scale(float global_scale) {
  if (!is_valid_scale(global_scale))
    throw InputError(
        formatted("global scale {}: it must be a positive, finite FP32 number", global_scale));
}

float global_scale_for(const Matrix& input, const ScaleGrid& grid,
                       const nvfp4::GlobalScale& given) {
  if (const auto* const value = std::get_if<float>(&given)) return *value;
  if (const auto* const place = std::get_if<const float*>(&given)) return **place;
  float largest = 0;
  Block values;
  for (std::size_t block = 0; block < grid.blocks(); ++block) {
    read_floats(input, block / grid.columns, block % grid.columns * nvfp4_block, values);
    largest = std::max(largest, abs_max_of(values).largest);
  }
  const float scale = nvfp4_global_scale(largest);
  return scale == 0 ? 1 : scale;
}

}  // namespace

ScaleGrid check_quantize(const Matrix& input, const nvfp4::Quantized& out,
                         const nvfp4::GlobalScale& global_scale) {
  const ScaleGrid grid = checked_grid(out, input.data);
  if (input.rows != out.rows || input.columns != out.columns) {
    throw InputError(formatted("the input is {}x{}, and the output {}x{}", input.rows,
                               input.columns, out.rows, out.columns));
  }
  if (out.global_scale == nullptr || out.global_scale_per_row)
    throw InputError(
        "quantize writes one global scale, and the output must have room for just that");
  if (const auto* const value = std::get_if<float>(&global_scale)) require_valid_scale(*value);
  if (global_scale == nvfp4::GlobalScale(static_cast<const float*>(nullptr)))
    throw InputError("the global scale's address is null; leave it out to have it computed");
  return grid;
}

ScaleGrid check_dequantize(const nvfp4::Quantized& input, const float* out) {
  return checked_grid(input, out);
}

void quantize_nvfp4(const Matrix& input, const nvfp4::Quantized& out,
                    const nvfp4::GlobalScale& global_scale, nvfp4::BlockScales block_scales) {
  const ScaleGrid grid = check_quantize(input, out, global_scale);
  const float global = global_scale_for(input, grid, global_scale);
  require_valid_scale(global);
  *out.global_scale = global;
  std::fill_n(out.scales, grid.bytes(), 0);
  const auto quantize_block = [&](std::size_t block) {
    const std::size_t row = block / grid.columns;
    const std::size_t column = block % grid.columns;
    Block values;
    read_floats(input, row, column * nvfp4_block, values);
    const AbsMax abs_max = abs_max_of(values);
    std::uint8_t* const codes = out.codes + block * (nvfp4_block / 2);
    std::uint8_t& scale = out.scales[grid.offset(row, column)];
    if (abs_max.is_finite) {
      scale = block_scales == nvfp4::BlockScales::search
                  ? nvfp4_searched_scale(values.data(), abs_max.largest, global)
                  : nvfp4_block_scale(abs_max.largest, global);
      pack_e2m1(values, decode_e4m3(scale) * global, codes);
    } else {
      scale = e4m3_nan;
      std::fill_n(codes, nvfp4_block / 2, 0);
    }
  };
  constexpr std::size_t run = 1024;
  in_parallel(divide_up(grid.blocks(), run), grid.blocks() * nvfp4_block, [&](std::size_t job) {
    for (std::size_t block = job * run; block < std::min((job + 1) * run, grid.blocks()); ++block)
      quantize_block(block);
  });
}

void dequantize_nvfp4(const nvfp4::Quantized& input, float* out) {
  const ScaleGrid grid = check_dequantize(input, out);
  if (grid.blocks() == 0) return;
  std::for_each_n(input.global_scale, input.global_scale_per_row ? grid.rows : 1,
                  require_valid_scale);
  for (std::size_t block = 0; block < grid.blocks(); ++block) {
    const std::size_t row = block / grid.columns;
    const float scale = decode_e4m3(input.scales[grid.offset(row, block % grid.columns)]) *
                        input.global_scale[input.global_scale_per_row ? row : 0];
    unpack_e2m1(input.codes + block * (nvfp4_block / 2), scale,
                {out + block * nvfp4_block, nvfp4_block});
  }
}

}  // namespace perclock::internal
