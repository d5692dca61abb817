#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "formats/checkpoint.hpp"

namespace perclock::internal {

using Bytes = std::vector<std::uint8_t>;

/// A file of tests/fixtures/formats, which scripts/make_format_fixtures.py had real libraries
/// write.
class FormatFixture {
 public:
  explicit FormatFixture(const std::string& name)
      : checkpoint_("tests/fixtures/formats/" + name + ".safetensors") {}

  const StoredTensor& at(const std::string& name) const {
    const StoredTensor* const tensor = checkpoint_.find(name);
    if (tensor == nullptr) throw std::out_of_range(name);
    return *tensor;
  }

  Bytes bytes(const std::string& name) const { return read_bytes(at(name)); }

  std::vector<float> floats(const std::string& name) const {
    const Bytes stored = bytes(name);
    std::vector<float> values(stored.size() / sizeof(float));
    std::memcpy(values.data(), stored.data(), stored.size());
    return values;
  }

 private:
  Checkpoint checkpoint_;
};

}  // namespace perclock::internal
