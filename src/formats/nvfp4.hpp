#pragma once

// NVFP4 on the CPU, and the parts of its rule that the GPU shares. The rule is ModelOpt's: every
// step is one FP32 operation, so their order decides the bytes.

#include "formats/matrix.hpp"
#include "formats/minifloat.hpp"
#include "formats/scale_grid.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

inline constexpr int nvfp4_block = 16;

/// From the largest finite size. It is 0 for a tensor of zeros, which then takes 1.
__host__ __device__ inline float nvfp4_global_scale(float largest) {
  return largest / (e2m1_largest * e4m3_largest);
}

__host__ __device__ inline bool is_sound_scale(float scale) {
  return scale > 0 && is_finite(scale);
}

/// For a block of finite values.
__host__ __device__ inline std::uint8_t nvfp4_block_scale(float largest, float global_scale) {
  const float scale = largest / (e2m1_largest * global_scale);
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
