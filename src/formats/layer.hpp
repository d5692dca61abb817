#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/weights.hpp"

namespace perclock::internal {

/// A tensor of codes, and the tensors stored beside it. The `take_` functions mark a tensor as
/// applied, so that the remaining ones can be reported.
class Layer {
 public:
  Layer(const Checkpoint& checkpoint, const StoredTensor& codes);

  const StoredTensor& codes() const { return codes_; }
  const QuantConfig& config() const { return checkpoint_.config(); }

  /// Null if ComfyUI's markers, of either kind, say nothing of it.
  const LayerMarker* marker() const { return own_marker_ ? &*own_marker_ : listed_marker_; }
  bool has_comfy_quant() const { return own_marker_.has_value(); }

  // Each gives null if there is no such tensor.
  const StoredTensor* take_scale();
  const StoredTensor* take_global_scale();
  const StoredTensor* take_pre_quant_scale();
  const StoredTensor* input_scale() const;

  /// Those that were taken, and those that repeat a default: a shape, or a zero point of 0.
  std::vector<const StoredTensor*> tensors() const;

  /// Its siblings and config entries that may change what the weight means, and were not applied.
  std::vector<std::string> unsupported_entries(const Weight& weight) const;

 private:
  const StoredTensor* take_first(const std::vector<std::string>& names);
  std::vector<std::string> unsupported_siblings(const Weight& weight) const;
  bool may_matter(const std::string& sibling, const Weight& weight) const;

  const Checkpoint& checkpoint_;
  const StoredTensor& codes_;
  std::string weight_name_;
  bool is_module_;      ///< the weight is named "LAYER.weight", so all of "LAYER." is about it
  std::string prefix_;  ///< of its module's tensors
  std::optional<LayerMarker> own_marker_;
  const LayerMarker* listed_marker_ = nullptr;
  std::vector<const StoredTensor*> taken_;
};

/// The names of the tensors that would serve these codes, and so be no weights themselves.
std::vector<std::string> companions_of(const StoredTensor& codes);

/// Whether it serves to quantize activations or the KV cache.
bool is_about_activations(std::string_view name);

/// Whether a tensor is about activations or the KV cache, or is a marker.
bool belongs_to_no_weight(std::string_view name);

/// Whether it is named as a part of some "LAYER.weight".
bool is_named_as_companion(std::string_view name);

/// As gpt-oss stores them: [..., K/32, 16].
bool has_blocks(const StoredTensor& codes);

}  // namespace perclock::internal
