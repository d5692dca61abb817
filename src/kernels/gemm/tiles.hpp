#pragma once

// The layout of prepared weights, which the main loops read.
//
// A *tile* is 16 rows by 128 columns: eight k-steps of an MMA. Its bytes are up to the weight
// format. A *slab* is four vertically adjacent tiles, which one TMA load fetches. A *panel* is the
// consecutive slabs of 64 rows, across all of K. Padding decodes to zero. A *k-tile* is a tile's
// index along K. The MMA sees a tile's rows 2r and 2r + 1 as r and r + 8, so a lane's outputs are
// adjacent.

#include <cstddef>
#include <cstdint>

#include "kernels/gemm/params.hpp"

namespace perclock::internal {
namespace packed {

inline constexpr int step_columns = 16;
inline constexpr int tile_steps = 8;
inline constexpr int tile_rows = 16;
inline constexpr int tile_columns = tile_steps * step_columns;
inline constexpr int slab_tiles = 4;
inline constexpr int panel_rows = slab_tiles * tile_rows;

/// The k-steps that a main loop loads at once: half a tile, and 128 bytes of a token.
inline constexpr int half_steps = tile_steps / 2;

struct Weights {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  int tile_bytes = 0;  ///< a kernel overwrites it with its format's, which is a constant
  float dequant_divisor = 1;

  __host__ __device__ float divisor() const { return dequant_divisor; }
  __host__ __device__ int slab_bytes() const { return slab_tiles * tile_bytes; }
  __host__ __device__ int panels() const { return (rows + panel_rows - 1) / panel_rows; }
  __host__ __device__ int k_tiles() const { return (columns + tile_columns - 1) / tile_columns; }
  __host__ __device__ std::size_t panel_bytes() const {
    return static_cast<std::size_t>(slab_bytes()) * k_tiles();
  }
  __host__ __device__ std::size_t bytes() const { return panel_bytes() * panels(); }

  /// The tile that holds a row, at a k-tile index.
  __host__ __device__ std::byte* tile(int row, int k_tile) const {
    return data + row / panel_rows * panel_bytes() +
           static_cast<std::size_t>(slab_bytes()) * k_tile +
           static_cast<std::size_t>(tile_bytes) * (row % panel_rows / tile_rows);
  }
};

/// Where a consumer warp of the wgmma loop is, at the start of a range of k-tiles.
struct WarpPlace {
  int weights_offset = 0;  ///< within a pipeline stage
  int warp = 0;
  int row = 0;
  int first_k_tile = 0;
  int k_tiles = 0;
  std::uint32_t scratch = 0;  ///< in shared memory
};

/// Which row of the caller's matrix lies in a row of the tiles.
struct RowOrder {
  int half = 0;  ///< of its rows, if the tiles take one from each half in turn

  __host__ __device__ int source(int row) const {
    return row < 2 * half ? row / 2 + row % 2 * half : row;
  }
};

}  // namespace packed

/// The main loops' parameters. Every row of x is aligned to 16 bytes.
using TileParams = GemmParams<packed::Weights>;

struct MmaPlan;

/// The kernels of gemm/, compiled for one weight format. Each function gives a kernel's address.
struct TileFormat {
  int tile_bytes;
  float dequant_divisor;  ///< decoded weights are too small by this
  const void* (*mma_kernel)(DType x_type, const MmaPlan& plan);
  const void* (*wgmma_kernel)(DType x_type, int tokens);

  /// Writes the decoded weights, row-major, as bf16 or f16.
  void (*launch_dequantize)(const packed::Weights& input, DType type, void* out, Stream stream);

  packed::Weights weights(std::byte* data, int rows, int columns) const {
    return {data, rows, columns, tile_bytes, dequant_divisor};
  }
};

}  // namespace perclock::internal
