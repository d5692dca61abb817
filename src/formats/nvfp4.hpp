#pragma once

// The CPU reference for NVFP4, and the steps that the GPU also uses. It follows ModelOpt: every
// step is one FP32 operation, so their order decides the bytes.

#include <cuda/std/array>

#include "formats/matrix.hpp"
#include "formats/minifloat.hpp"
#include "formats/scale_grid.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

inline constexpr int nvfp4_block = 16;

/// `amax` is the largest finite magnitude. A tensor of zeros gives 0, which callers replace by 1.
__host__ __device__ inline float nvfp4_global_scale(float amax) {
  return amax / (e2m1_largest * e4m3_largest);
}

__host__ __device__ inline bool is_valid_scale(float scale) {
  return scale > 0 && is_finite(scale);
}

/// For a block of finite values.
__host__ __device__ inline std::uint8_t nvfp4_block_scale(float amax, float global_scale) {
  const float scale = amax / (e2m1_largest * global_scale);
  return encode_e4m3(scale == 0 ? 1 : fmaxf(scale, e4m3_smallest));
}

/// The scale that gives a block of finite values the least squared error. The candidates map its
/// largest magnitude to between about 3.5 and 6.7; others would gain under 0.01% on real weights.
__host__ __device__ inline std::uint8_t nvfp4_searched_scale(const float* values, float amax,
                                                             float global_scale) {
  using cuda::std::bit_cast;
  constexpr int count = 8;
  const int usual = nvfp4_block_scale(amax, global_scale);
  const auto code_of = [usual](int candidate) {
    const int code = candidate == count - 1 ? usual - 1 : usual + candidate;
    return static_cast<std::uint8_t>(code < 1 || code >= int{e4m3_nan} ? usual : code);
  };
  cuda::std::array<float, count> scales{};
  cuda::std::array<float, count> reciprocals{};
  cuda::std::array<float, count> squares{};
  for (int c = 0; c < count; ++c) {
    scales[c] = decode_e4m3(code_of(c));
    reciprocals[c] = 1 / scales[c];
  }
  for (int i = 0; i < nvfp4_block; ++i) {
    const float magnitude = fabsf(values[i]) / global_scale;
    for (int c = 0; c < count; ++c) {
      // Adding 2^22 times a number's binade rounds it to one mantissa bit. E2M1's least is 1.
      const float exact = unfused_product(magnitude, reciprocals[c]);
      const float clipped = exact < e2m1_largest ? exact : e2m1_largest;
      const auto binade = bit_cast<std::uint32_t>(clipped > 1 ? clipped : 1) & 0x7F800000U;
      const auto magic = bit_cast<float>(binade + (22U << 23U));
      const float error = clipped + magic - magic - exact;
      squares[c] += unfused_product(error, error);
    }
  }
  int best = 0;
  for (int c = 0; c < count; ++c) {
    squares[c] *= scales[c] * scales[c];
    if (squares[c] < squares[best]) best = c;
  }
  return code_of(best);
}

inline ScaleGrid nvfp4_grid(std::int64_t rows, std::int64_t columns, ScaleLayout layout) {
  return scale_grid("NVFP4", nvfp4_block, rows, columns, layout);
}

// Each throws InputError for arguments that neither device can take.
ScaleGrid check_quantize(const Matrix& input, const nvfp4::Quantized& out,
                         const nvfp4::GlobalScale& global_scale);
ScaleGrid check_dequantize(const nvfp4::Quantized& input, const float* out);

void quantize_nvfp4(const Matrix& input, const nvfp4::Quantized& out,
                    const nvfp4::GlobalScale& global_scale,
                    nvfp4::BlockScales block_scales = nvfp4::BlockScales::abs_max);
void dequantize_nvfp4(const nvfp4::Quantized& input, float* out);

}  // namespace perclock::internal
