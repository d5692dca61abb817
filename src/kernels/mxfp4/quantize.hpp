#pragma once

// MXFP4 on the GPU, bit-identical to formats/mxfp4.hpp. Nothing here allocates or synchronizes.

#include "formats/matrix.hpp"
#include "perclock/mxfp4.hpp"

namespace perclock::internal {

void launch_mxfp4_quantize(const Matrix& input, const mxfp4::Quantized& out, Stream stream,
                           mxfp4::BlockScales block_scales);

void launch_mxfp4_dequantize(const mxfp4::Quantized& input, float* out, Stream stream);

}  // namespace perclock::internal
