#pragma once

// What `inspect` finds in a checkpoint.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/known.hpp"
#include "core/recording.hpp"

namespace perclock::internal {

/// A weight, or the total of several. Shares are fractions. docs/checkpoints.md defines each.
struct WeightFacts {
  std::string name;
  std::string format;
  std::optional<std::vector<std::uint64_t>> shape;  ///< logical; a total has none
  std::uint64_t elements = 0;
  Known<double> zeros;
  Known<double> groups_2of4;
  Known<double> extra_zeros_2of4;
  Known<double> groups_4of8;
  Known<double> extra_zeros_4of8;
  Known<double> entropy_bits;
  Known<std::vector<std::uint64_t>> histogram;  ///< by code
  std::vector<std::string> faults;
};

struct SkippedTensor {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::string reason;
};

struct Inspection {
  std::string path;
  std::vector<std::string> patterns;
  std::optional<Stop> stop;
  WeightFacts total;
  std::vector<WeightFacts> tensors;
  std::vector<SkippedTensor> skipped;
};

}  // namespace perclock::internal
