#pragma once

// The CPU reference for NVFP4, and the steps that the GPU also uses. It follows ModelOpt: every
// step is one FP32 operation, so their order decides the bytes.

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

inline ScaleGrid nvfp4_grid(std::int64_t rows, std::int64_t columns, ScaleLayout layout) {
  return scale_grid("NVFP4", nvfp4_block, rows, columns, layout);
}

// Each throws InputError for arguments that neither device can take.
ScaleGrid check_quantize(const Matrix& input, const nvfp4::Quantized& out,
                         const nvfp4::GlobalScale& global_scale);
ScaleGrid check_dequantize(const nvfp4::Quantized& input, const float* out);

void quantize_nvfp4(const Matrix& input, const nvfp4::Quantized& out,
                    const nvfp4::GlobalScale& global_scale);
void dequantize_nvfp4(const nvfp4::Quantized& input, float* out);

}  // namespace perclock::internal
