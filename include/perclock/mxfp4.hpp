#pragma once

// MXFP4: a 4-bit code for each element, and a power of two for each 32 along a row. It mirrors
// nvfp4.hpp, and shares its GEMM.

#include "perclock/nvfp4.hpp"

namespace perclock::mxfp4 {

/// A view of the caller's memory. A value is code × 2^(scale − 127), or NaN under the scale 255.
struct Quantized {
  std::int64_t rows = 0;
  std::int64_t columns = 0;        ///< a multiple of 32
  std::uint8_t* codes = nullptr;   ///< two to a byte, the even column in the low half
  std::uint8_t* scales = nullptr;  ///< E8M0, row-major
};

// The sizes to allocate. Both throw InputError for a shape that MXFP4 cannot have.
PERCLOCK_API std::size_t code_bytes(std::int64_t rows, std::int64_t columns);
PERCLOCK_API std::size_t scale_bytes(std::int64_t rows, std::int64_t columns);

/// `abs_max` takes the least scale that clips nothing, as ModelOpt does. `search` also tries half
/// of that, and keeps the one with the least squared error.
using nvfp4::BlockScales;

// These two enqueue their work on the current GPU and return, so a graph can capture them.

/// `input` is a bf16, f16 or f32 matrix with any row stride. `codes` must be aligned to 16 bytes.
PERCLOCK_API void quantize(const Array& input, const Quantized& out, Stream stream,
                           BlockScales block_scales = BlockScales::abs_max);

/// `out` takes rows × columns values, row-major.
PERCLOCK_API void dequantize(const Quantized& input, float* out, Stream stream);

// The same bytes, from and to the host's memory. They need no GPU.
PERCLOCK_API void quantize_on_host(const Array& input, const Quantized& out,
                                   BlockScales block_scales = BlockScales::abs_max);
PERCLOCK_API void dequantize_on_host(const Quantized& input, float* out);

using nvfp4::Choice;
using nvfp4::choose;
using nvfp4::linear;
using nvfp4::LinearOptions;
using nvfp4::Prepared;
using nvfp4::workspace_alignment;

/// From weights on the current GPU, which may be freed afterwards. It waits for the stream.
PERCLOCK_API Prepared prepare(const Quantized& weights, Stream stream);

}  // namespace perclock::mxfp4
