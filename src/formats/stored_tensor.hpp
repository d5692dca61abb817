#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"
#include "formats/binary_file.hpp"

namespace perclock::internal {

inline std::string shape_text(const std::vector<std::uint64_t>& shape) {
  std::vector<std::string> extents;
  for (const std::uint64_t extent : shape) extents.push_back(std::to_string(extent));
  return extents.empty() ? "scalar" : joined(extents, "x");
}

using Extents = std::vector<std::uint64_t>;

/// Throws InputError, with the cause alone, if a product of the extents could overflow.
inline void check_shape(const Extents& shape) {
  std::uint64_t capacity = most_array_elements;
  for (const std::uint64_t extent : shape) {
    if (extent > capacity) throw InputError("its shape has over 2^48 elements");
    capacity /= std::max<std::uint64_t>(extent, 1);
  }
}

inline std::uint64_t product(std::span<const std::uint64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), std::uint64_t{1}, std::multiplies());
}

/// A row-major, little-endian array in a file.
struct StoredTensor {
  std::string name;
  std::string dtype;  ///< as safetensors spells it, such as BF16
  Extents shape;
  std::shared_ptr<const std::filesystem::path> file;
  std::uint64_t offset = 0;  ///< from the start of the file
  std::uint64_t bytes = 0;
};

/// As in: "w" is U8 64x32
inline std::string describe(const StoredTensor& tensor) {
  return in_quotes(tensor.name) + " is " + tensor.dtype + " " + shape_text(tensor.shape);
}

inline bool is_float(const StoredTensor& tensor) {
  return tensor.dtype == "BF16" || tensor.dtype == "F16" || tensor.dtype == "F32";
}

/// Some of its bytes, or all from `first` on.
inline std::vector<std::uint8_t> read_bytes(const StoredTensor& tensor, std::uint64_t first = 0,
                                            std::uint64_t most = UINT64_MAX) {
  std::vector<std::uint8_t> bytes(std::min(most, tensor.bytes - first));
  BinaryFile(*tensor.file).read(tensor.offset + first, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace perclock::internal
