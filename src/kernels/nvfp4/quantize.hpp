#pragma once

// NVFP4 on the GPU, bit-identical to formats/nvfp4.hpp. Nothing here allocates or synchronizes.

#include "formats/matrix.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

/// One launch if the global scale is given. A scale in device memory cannot be checked here: if it
/// is not positive and finite, every block gets the NaN scale.
void launch_nvfp4_quantize(const Matrix& input, const nvfp4::Quantized& out,
                           const nvfp4::GlobalScale& global_scale, Stream stream,
                           nvfp4::BlockScales block_scales = nvfp4::BlockScales::abs_max);

void launch_nvfp4_dequantize(const nvfp4::Quantized& input, float* out, Stream stream);

}  // namespace perclock::internal
