#pragma once

// What becomes of each tensor of a checkpoint. It is decided from the headers alone.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/export.hpp"
#include "formats/weights.hpp"

namespace perclock::internal {

struct ConvertRequest {
  std::string source;
  std::string destination;
  std::optional<WeightFormat> target;  ///< NVFP4, MXFP4 or BF16
  std::optional<Dialect> dialect;
  std::vector<std::string> skip;
  std::uint64_t shard_bytes = 5'000'000'000;
};

struct ConvertStep {
  enum class Action : std::uint8_t { copy, quantize, keep_fp4, to_bf16 };

  Action action;
  const StoredTensor* tensor;  ///< or the weight's codes
  Weight weight;               ///< blank for a copy
  bool transposes = false;     ///< GPT-2's Conv1D stores floats with K first
  std::vector<StoredTensor>
      made;  ///< FP4 has its codes and scales, and NVFP4 then its global scale and any others

  std::string layer() const { return weight.name.substr(0, weight.name.rfind('.')); }
  bool makes_fp4() const { return action == Action::quantize || action == Action::keep_fp4; }
  std::uint64_t bytes() const;
};

struct LeftOut {
  std::string name;
  std::uint64_t bytes;
  std::string reason;
};

struct ConvertPlan {
  WeightFormat target = WeightFormat::nvfp4;
  Dialect dialect = Dialect::compressed_tensors;
  bool misleads_transformers = false;
  std::vector<ConvertStep> steps;
  std::vector<LeftOut> left_out;
  std::vector<std::string> ignored;  ///< the layers that an engine must not expect in FP4
  bool has_input_scales = false;
  std::size_t dropped_scales = 0;  ///< of activations and the KV cache
};

/// Throws InputError for a weight that cannot be read, or if there is nothing to convert.
ConvertPlan plan_conversion(const Checkpoint& checkpoint, const ConvertRequest& request,
                            const std::string& model_type);

}  // namespace perclock::internal
