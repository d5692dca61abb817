#pragma once

// Operands of the kind file:PATH#TENSOR. Errors name the file.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "perclock/types.hpp"

namespace perclock::internal {

/// A tensor seen as a matrix: its last extent, and the product of the others.
struct TensorFile {
  std::string place;  ///< PATH#TENSOR, or PATH where it holds one tensor
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::uint64_t matrices = 1;  ///< that share the rows, in a stack
  bool operator==(const TensorFile&) const = default;
};

/// Reads only headers.
TensorFile open_tensor_file(const std::string& place);

/// Refuses a matrix that is not the tensor's first rows.
void require_rows(const TensorFile& tensor, std::uint64_t rows, std::uint64_t columns);

/// Its first elements, decoded and rounded to the type. For one of 8 bits they are first scaled, so
/// that the largest fills its range.
std::vector<std::byte> read_tensor_file(const TensorFile& tensor, DType dtype,
                                        std::uint64_t elements);

}  // namespace perclock::internal
