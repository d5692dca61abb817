#pragma once

// Conversions between NVFP4 layouts. None allocates or synchronizes.

#include <optional>

#include "kernels/gemm/tiles.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

const TileFormat& nvfp4_format();
const void* nvfp4_wgmma_kernel(DType x_type, int tokens);

// Without a stream these two run on the host. The codes are aligned to 8 bytes.

/// Writes all of `out`, and a global scale for each row.
void pack_tiles(const nvfp4::Quantized& input, const packed::Weights& out, float* row_scales,
                std::optional<Stream> stream, packed::RowOrder order = {});

/// Restores the values, with row-major scales. It is bit-exact unless a scale was negative or zero.
void unpack_tiles(const packed::Weights& input, const float* row_scales,
                  const nvfp4::Quantized& out, std::optional<Stream> stream,
                  packed::RowOrder order = {});

/// Writes code × scale, row-major, as bf16 or f16. The codes are aligned to 8 bytes.
void launch_dequantize_activations(const nvfp4::Quantized& input, DType type, void* out,
                                   Stream stream);

/// Writes the matrix as FP4 tensor cores read it, and returns a view of that, without a global
/// scale. `out` has `native_bytes`. The input's codes are aligned to 8 bytes.
nvfp4::Quantized launch_make_native(const nvfp4::Quantized& input, void* out, Stream stream);
nvfp4::Quantized native_view(std::int64_t rows, std::int64_t columns, void* memory);
std::size_t native_bytes(std::int64_t rows, std::int64_t columns);

}  // namespace perclock::internal
