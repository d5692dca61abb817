#include "bench/workloads/operands/tensor_address.hpp"

#include <cstdlib>

#include "base/format.hpp"
#include "formats/npy.hpp"
#include "formats/weights.hpp"

namespace perclock::internal {

// A path may hold a # of its own.
TensorAddress address_of(std::string place) {
  // A shell leaves a ~ alone after file:.
  if (const char* const home = std::getenv("HOME"); home != nullptr && place.starts_with("~/"))
    place.replace(0, 1, home);
  const std::size_t mark = place.rfind('#');
  std::error_code error;
  if (mark == std::string::npos || std::filesystem::exists(place, error)) return {place, ""};
  return {place.substr(0, mark), place.substr(mark + 1)};
}

std::vector<StoredTensor> stored_parts(const TensorAddress& address) {
  if (is_npy(address.path)) {
    return {{.file = std::make_shared<const std::filesystem::path>(address.path),
             .bytes = BinaryFile(address.path).size()}};
  }
  const Checkpoint checkpoint(address.path);
  const Weight weight = find_weight(checkpoint, address.name);
  std::vector<StoredTensor> parts;
  for (const StoredTensor* const each :
       {weight.codes, weight.scales, weight.global_scale, weight.pre_quant_scale}) {
    if (each != nullptr) parts.push_back(*each);
  }
  // The same bytes give other values once a config says that they lie in another order.
  parts.front().dtype +=
      formatted(" {} {}x{} {}", name_of(weight.nibble_order), weight.scale_rows,
                weight.scale_columns, name_of(weight.scale_grid.value_or(ScaleGrid{}).layout));
  return parts;
}

}  // namespace perclock::internal
