#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/lossless/image.hpp"

namespace perclock::internal::lossless {

/// An image on a GPU, as kernels see it. Plain weights have only `data`, and any block scales.
struct Weights {
  const std::byte* data = nullptr;
  const std::uint32_t* table = nullptr;
  const std::uint32_t* starts = nullptr;
  const std::uint8_t* shifts = nullptr;
  const std::uint32_t* side = nullptr;
  std::uint32_t side_words = 0;
  int rows = 0;
  int columns = 0;
  int k_tiles = 0;  ///< tiles along K
  DType type = DType::bf16;
  bool has_nans = false;
  const float2* block_scales = nullptr;  ///< of a panel's even and odd rows

  bool is_coded() const { return table != nullptr; }

  /// Whether unaligned rows or E4M3 NaNs rule out vector loads.
  bool scalar_loads() const {
    return !is_coded() && (has_nans || columns % (type == DType::e4m3 ? 16 : 8) != 0);
  }

  __host__ __device__ static float divisor() { return 1; }

  __device__ const float2* block_scales_of(int panel) const {
    return block_scales + std::ptrdiff_t{panel} * scale_blocks(columns);
  }

  // For coded weights, as packed::Weights has them. A slab is one tile.
  __host__ __device__ int panels() const { return (rows + tile_rows - 1) / tile_rows; }
  __host__ __device__ int slab_bytes() const { return tile_bytes(type); }
  __host__ __device__ std::size_t panel_bytes() const {
    return static_cast<std::size_t>(slab_bytes()) * k_tiles;
  }
  __host__ __device__ const std::byte* tile(int row, int k_tile) const {
    return data + row / tile_rows * panel_bytes() + static_cast<std::size_t>(slab_bytes()) * k_tile;
  }
};

/// Some rows of an image, from the start of a panel on.
inline Weights view_of(const Image& image, int first_row, int rows) {
  const Layout& layout = image.layout;
  const std::byte* const bytes = image.bytes.get();
  Weights view{.data = bytes,
               .rows = rows,
               .columns = layout.columns,
               .k_tiles = layout.k_tiles(),
               .type = layout.type,
               .has_nans = image.has_nans};
  if (layout.has_block_scales) {
    view.block_scales = reinterpret_cast<const float2*>(bytes + layout.scales()) +
                        std::ptrdiff_t{first_row / tile_rows} * scale_blocks(layout.columns);
  }
  if (!layout.is_coded) {
    view.data += layout.row_bytes() * first_row;
    return view;
  }
  const std::size_t first_tile = static_cast<std::size_t>(first_row / tile_rows) * view.k_tiles;
  view.data += first_tile * tile_bytes(layout.type);
  view.table = reinterpret_cast<const std::uint32_t*>(bytes + layout.table());
  view.starts = reinterpret_cast<const std::uint32_t*>(bytes + layout.starts()) + first_tile;
  view.shifts = reinterpret_cast<const std::uint8_t*>(bytes + layout.shifts()) + first_row;
  view.side = reinterpret_cast<const std::uint32_t*>(bytes + layout.side());
  view.side_words = static_cast<std::uint32_t>(layout.side_words);
  return view;
}

}  // namespace perclock::internal::lossless
