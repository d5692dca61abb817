#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "perclock/types.hpp"

namespace perclock::internal {

/// A matrix with contiguous rows. A quantizer reads bf16, f16 or f32, and the lossless packer bf16
/// or e4m3.
struct Matrix {
  const void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;  ///< in elements
};

/// Throws InputError unless the array is a matrix that a quantizer reads.
Matrix matrix_of(const Array& array);

/// Fills `out` from a row of a matrix on the host, from a column on.
void read_floats(const Matrix& matrix, std::size_t row, std::size_t column, std::span<float> out);

struct AbsMax {
  float largest = 0;  ///< the largest magnitude among the finite values
  bool is_finite = true;
};

AbsMax abs_max_of(std::span<const float> values);

}  // namespace perclock::internal
