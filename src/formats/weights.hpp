#pragma once

// A quantized weight is several tensors, which each library names in its own way. A weight is known
// only if everything that could change its meaning is applied.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "formats/checkpoint.hpp"
#include "formats/scale_grid.hpp"

namespace perclock::internal {

struct SkippedTensor {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::string reason;
};

enum class WeightFormat : std::uint8_t {
  nvfp4,
  mxfp4,
  fp4,
  mxfp8,
  mxfp8_e5m2,
  fp8,
  fp8_e5m2,
  bf16,
  f16,
  f32
};
constexpr auto names(WeightFormat /*tag*/) {
  using enum WeightFormat;
  return names_by_value<WeightFormat>({{nvfp4, "nvfp4"},
                                       {mxfp4, "mxfp4"},
                                       {fp4, "fp4"},
                                       {mxfp8, "mxfp8"},
                                       {mxfp8_e5m2, "mxfp8_e5m2"},
                                       {fp8, "fp8"},
                                       {fp8_e5m2, "fp8_e5m2"},
                                       {bf16, "bf16"},
                                       {f16, "f16"},
                                       {f32, "f32"}});
}

/// Which half of a byte holds the even column.
enum class NibbleOrder : std::uint8_t { low_first, high_first };
constexpr auto names(NibbleOrder /*tag*/) {
  using enum NibbleOrder;
  return names_by_value<NibbleOrder>({{low_first, "low_first"}, {high_first, "high_first"}});
}

/// What the caller knows about how FP4 and MX weights are stored. It overrides the checkpoint.
struct StatedLayout {
  std::optional<ScaleLayout> scales;
  std::optional<NibbleOrder> nibbles;
};

/// Its tensors belong to a Checkpoint. One that is missing or misshapen is null, and has a fault.
struct Weight {
  std::string name;
  WeightFormat format = WeightFormat::f32;
  DType element = DType::f32;
  Extents shape;  ///< logical: K is last, and counts elements
  const StoredTensor* codes = nullptr;
  NibbleOrder nibble_order = NibbleOrder::low_first;
  bool is_transposed = false;  ///< each matrix of codes and of scales is stored with K first
  const StoredTensor* scales = nullptr;
  std::uint64_t scale_rows = 1;                ///< of one matrix's elements, that share a scale
  std::uint64_t scale_columns = 1;             ///< likewise
  std::optional<ScaleGrid> scale_grid;         ///< of one matrix, with its padding, in NVFP4 and MX
  const StoredTensor* global_scale = nullptr;  ///< each serves an equal run of rows
  bool global_scale_divides = false;
  const StoredTensor* pre_quant_scale = nullptr;  ///< a multiplier for each column
  const StoredTensor* input_scale = nullptr;
  std::vector<const StoredTensor*> tensors;  ///< all that only serve to store it, with its codes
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

/// Of each weight it reads only the markers, and a sample that shows the layout of its scales.
/// `is_wanted` is given the weight's name, and that of the tensor of its codes.
Weights weights_of(
    const Checkpoint& checkpoint,
    const std::function<bool(const std::string&)>& is_wanted = [](auto&) { return true; },
    const StatedLayout& stated = {});

/// Whether a model cannot be read without it. Masks and positions are skipped too, as integers.
bool is_lost_weight(const Checkpoint& checkpoint, const SkippedTensor& tensor);

/// By its name, its layer's, or that of the tensor of its codes; with no name, the only one.
/// Throws InputError if there is none, if it is not known wholly, or if it has a fault.
Weight find_weight(const Checkpoint& checkpoint, const std::string& name,
                   const StatedLayout& stated = {});

/// The name of the weight whose codes these are.
std::string weight_name(const StoredTensor& codes);

}  // namespace perclock::internal
