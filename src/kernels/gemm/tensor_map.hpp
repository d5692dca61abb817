#pragma once

#include <cuda.h>

#include <cstdint>

namespace perclock::internal {

/// A TMA tensor map of row-major 16-bit elements, with 128-byte swizzle. The stride is in elements.
CUtensorMap make_tensor_map(const void* data, std::uint64_t rows, std::uint64_t columns,
                            std::uint64_t row_stride, std::uint32_t box_rows,
                            std::uint32_t box_columns);

}  // namespace perclock::internal
