#pragma once

#include <string>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace perclock::internal {

struct TensorAddress {
  std::string path;
  std::string name;  ///< empty where the file holds one tensor
};

/// Reads PATH#TENSOR, or PATH.
TensorAddress address_of(std::string place);

/// The bytes from which its values are decoded: a weight's codes and scales, or all of a .npy file,
/// without a name. The codes' dtype also spells their layout. Throws InputError.
std::vector<StoredTensor> stored_parts(const TensorAddress& address);

}  // namespace perclock::internal
