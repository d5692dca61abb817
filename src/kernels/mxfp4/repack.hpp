#pragma once

// MXFP4 in tiles. Without a stream each function runs on the host. Codes are aligned to 8 bytes.

#include <optional>
#include <vector>

#include "kernels/gemm/tiles.hpp"
#include "perclock/mxfp4.hpp"

namespace perclock::internal {

const TileFormat& mxfp4_format();
const void* mxfp4_wgmma_kernel(DType x_type, int tokens);

struct Mxfp4Rows {
  std::vector<float> scales;  ///< powers of two: one for each row, and all equal if they can be

  // Whether that type holds each weight exactly, once its row's scale is taken out.
  bool fits_bf16 = true;
  bool fits_f16 = true;
};

/// It synchronizes the stream.
Mxfp4Rows scale_rows(const mxfp4::Quantized& input, std::optional<Stream> stream);

/// `row_scales` is a copy of those of `scale_rows`, beside the input and in the order of the tiles.
void pack_tiles(const mxfp4::Quantized& input, const packed::Weights& out, const float* row_scales,
                std::optional<Stream> stream, packed::RowOrder order = {});

/// Restores the bytes, except that a block of zeros gets the scale 0, and a NaN one codes of 0.
void unpack_tiles(const packed::Weights& input, const float* row_scales,
                  const mxfp4::Quantized& out, std::optional<Stream> stream,
                  packed::RowOrder order = {});

/// The GEMM for weights that do not fit the type of x.
void launch_mxfp4_fma(const TileParams& params, Stream stream);

}  // namespace perclock::internal
