#pragma once

// The CPU reference for MXFP4, and the step that the GPU also uses.

#include <cuda/std/array>

#include "formats/mx.hpp"
#include "formats/scale_grid.hpp"
#include "perclock/mxfp4.hpp"

namespace perclock::internal {

using MxValues = cuda::std::array<float, mx_block>;

struct Mxfp4Block {
  cuda::std::array<std::uint32_t, mx_block / 8> codes{};
  std::uint8_t scale = e8m0_nan;
};

/// The search also tries half the usual scale, which clips the largest values.
__host__ __device__ inline Mxfp4Block encode_mxfp4(const MxValues& values,
                                                   mxfp4::BlockScales block_scales) {
  float amax = 0;
  for (const float value : values) {
    if (!is_finite(value)) return {};
    amax = fmaxf(amax, fabsf(value));
  }
  const std::uint8_t usual = mx_scale(amax, e2m1_largest);
  const bool searches = block_scales == mxfp4::BlockScales::search && usual > 0;
  Mxfp4Block best;
  float least_squares = INFINITY;
  for (int lower = 0; lower <= static_cast<int>(searches); ++lower) {
    Mxfp4Block block{{}, static_cast<std::uint8_t>(usual - lower)};
    const float reciprocal = decode_e8m0(2 * e8m0_bias - block.scale);
    // Under the scale 2^126, a code above 3 would decode to infinity.
    const float largest = block.scale == e8m0_bias + 126 ? 3 : e2m1_largest;
    float squares = 0;
    for (int i = 0; i < mx_block; ++i) {
      const float exact = unfused_product(values[i], reciprocal);
      const std::uint32_t code = encode_e2m1(fminf(fmaxf(exact, -largest), largest));
      block.codes[i / 8] |= code << (i % 8 * 4);
      const float error = decode_e2m1(code) - exact;
      squares += unfused_product(error, error);
    }
    if (lower == 1) squares /= 4;
    if (squares >= least_squares) continue;
    least_squares = squares;
    best = block;
  }
  return best;
}

inline ScaleGrid mxfp4_grid(std::int64_t rows, std::int64_t columns) {
  return scale_grid("MXFP4", mx_block, rows, columns, ScaleLayout::rows);
}

// Each gives the count of blocks, or throws InputError for arguments that neither device can take.
std::size_t check_quantize(const Matrix& input, const mxfp4::Quantized& out);
std::size_t check_dequantize(const mxfp4::Quantized& input, const void* values);

void quantize_mxfp4(const Matrix& input, const mxfp4::Quantized& out,
                    mxfp4::BlockScales block_scales = mxfp4::BlockScales::abs_max);
void dequantize_mxfp4(const mxfp4::Quantized& input, float* out);

}  // namespace perclock::internal
