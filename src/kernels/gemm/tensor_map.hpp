#pragma once

#include <cuda.h>

#include <cstdint>

namespace perclock::internal {

/// Tells Hopper's copy engine how to fetch boxes of a row-major matrix of 16-bit elements, with its
/// swizzle of 128 bytes. The stride is in elements.
CUtensorMap map_swizzled_boxes(const void* data, std::uint64_t rows, std::uint64_t columns,
                               std::uint64_t row_stride, std::uint32_t box_rows,
                               std::uint32_t box_columns);

}  // namespace perclock::internal
