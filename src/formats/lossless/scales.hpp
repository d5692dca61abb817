#pragma once

// The multipliers of E4M3 weights, in the order of an image.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {

/// BF16 weights have none.
struct Scales {
  std::vector<float> values;
  bool by_blocks = false;
};

/// How many scales must be stored: one if all are equal, or else `count`.
int count_scales(std::span<const std::byte> scales, int count);

/// From one for each row.
Scales fewest_scales(std::vector<float> by_row);

/// The f32 scales that a caller gives for such weights: one for each row, or for each block.
Array scales_array(const Layout& layout, void* scales);

/// Which row of the caller's matrix a row of the image holds.
using SourceRow = std::function<int(int)>;

/// From a row-major grid, as checkpoints have it.
Scales scales_of_grid(std::span<const float> grid, int rows, int columns,
                      const SourceRow& source = std::identity());

std::vector<float> grid_of_scales(std::span<const float> values, int rows, int columns);

}  // namespace perclock::internal::lossless
