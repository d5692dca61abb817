#include "formats/matrix.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/format.hpp"
#include "base/names.hpp"
#include "formats/minifloat.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {

Matrix matrix_of(const Array& array) {
  if (array.dtype != DType::bf16 && array.dtype != DType::f16 && array.dtype != DType::f32)
    throw InputError(
        formatted("the input is {}; convert it to bf16, f16 or f32", name_of(array.dtype)));
  if (array.shape.size() != 2 || (!array.strides.empty() && array.strides.size() != 2))
    throw InputError("the input must be a matrix: two sizes, and two strides or none");
  if (!array.strides.empty() && array.strides[1] != 1)
    throw InputError("the elements of a row must be contiguous; make a contiguous copy");
  return {array.data, array.dtype, array.shape[0], array.shape[1],
          array.strides.empty() ? array.shape[1] : array.strides[0]};
}

void read_floats(const Matrix& matrix, std::size_t row, std::size_t column, std::span<float> out) {
  const std::int64_t first =
      static_cast<std::int64_t>(row) * matrix.row_stride + static_cast<std::int64_t>(column);
  const std::byte* const from = static_cast<const std::byte*>(matrix.data) +
                                first * static_cast<std::int64_t>(bytes_of(matrix.dtype));
  if (matrix.dtype == DType::f32) {
    std::memcpy(out.data(), from, out.size_bytes());
    return;
  }
  for (std::size_t i = 0; i < out.size(); ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, from + i * sizeof bits, sizeof bits);
    out[i] = matrix.dtype == DType::bf16 ? std::bit_cast<float>(std::uint32_t{bits} << 16U)
                                         : __half2float(__ushort_as_half(bits));
  }
}

AbsMax abs_max_of(std::span<const float> values) {
  AbsMax abs_max;
  for (const float value : values) {
    if (is_finite(value)) {
      abs_max.largest = std::max(abs_max.largest, std::abs(value));
    } else {
      abs_max.is_finite = false;
    }
  }
  return abs_max;
}

}  // namespace perclock::internal
