#pragma once

// What `inspect` finds in a checkpoint.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "base/text.hpp"
#include "bench/model/recording.hpp"
#include "bench/report/report.hpp"
#include "formats/weights.hpp"

namespace perclock::internal {

/// A weight, or the total of several. Shares are fractions. docs/reference/checkpoints.md defines
/// each.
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
  Known<std::uint64_t> packed_bytes;
  Known<double> packed_share;                   ///< of the bytes that it is stored in
  Known<std::vector<std::uint64_t>> histogram;  ///< by code
  std::vector<std::string> faults;
};

struct Inspection {
  std::string path;
  std::vector<std::string> files;
  std::vector<std::string>
      files_left_out;  ///< safetensors in the folder that are no part of the model
  std::vector<std::string> patterns;
  std::optional<Stop> stop;
  WeightFacts total;
  std::vector<WeightFacts> tensors;
  std::vector<SkippedTensor> skipped;
};

inline constexpr std::string_view inspect_schema = "perclock-inspect/1";

Listing listing_of(const Inspection& inspection);
std::string to_json(const Inspection& inspection, const std::vector<std::string>& summary);
Listing read_inspect_file(const JsonNode& file);

}  // namespace perclock::internal
