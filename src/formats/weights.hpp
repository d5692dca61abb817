#pragma once

// A quantized weight is several tensors, which each library names in its own way.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/inspection.hpp"
#include "core/names.hpp"
#include "formats/checkpoint.hpp"

namespace perclock::internal {

enum class WeightFormat : std::uint8_t { nvfp4, mxfp4, mxfp8, fp8, bf16, f16, f32 };
constexpr auto names(WeightFormat /*tag*/) {
  return name_list("nvfp4", "mxfp4", "mxfp8", "fp8", "bf16", "f16", "f32");
}

constexpr bool is_fp4(WeightFormat format) {
  return format == WeightFormat::nvfp4 || format == WeightFormat::mxfp4;
}

/// Its tensors belong to a Checkpoint. One that is missing or misshapen is null, and has a fault.
struct Weight {
  std::string name;
  WeightFormat format = WeightFormat::f32;
  Extents shape;  ///< logical: K is last, and counts elements
  const StoredTensor* codes = nullptr;
  const StoredTensor* scales = nullptr;
  std::uint64_t scale_rows = 1;                ///< of one matrix's elements, that share a scale
  std::uint64_t scale_columns = 1;             ///< likewise
  const StoredTensor* global_scale = nullptr;  ///< one, or one for each matrix or each row
  bool global_scale_divides = false;
  const StoredTensor* input_scale = nullptr;
  std::vector<std::string> faults;

  std::uint64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  std::uint64_t rows() const {
    return shape.empty() ? 1 : product(std::span(shape).first(shape.size() - 1));
  }
  std::uint64_t matrix_rows() const { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }
};

struct Weights {
  std::vector<Weight> known;  ///< by name
  std::vector<SkippedTensor> skipped;
};

/// From the names, types and shapes alone.
Weights weights_of(const Checkpoint& checkpoint);

/// By its name, its layer's, or that of the tensor of its codes; with no name, the only one.
/// Throws InputError if there is none, or if it has a fault.
Weight find_weight(const Checkpoint& checkpoint, const std::string& name);

}  // namespace perclock::internal
