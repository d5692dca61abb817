#pragma once

// What the engines that read FP4 expect of a checkpoint. The command and Python both follow it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/weights.hpp"

namespace perclock::internal {

enum class Dialect : std::uint8_t { compressed_tensors, modelopt };
constexpr auto names(Dialect /*tag*/) {
  using enum Dialect;
  return names_by_value<Dialect>(
      {{compressed_tensors, "compressed-tensors"}, {modelopt, "modelopt"}});
}

/// Layers with the same key must share a global scale, since vLLM and SGLang fuse them under one.
std::string scale_group_of(const std::string& layer);

/// For the largest magnitude of such a group. It is the same after two inversions, so both dialects
/// hold the same values.
float shared_global_scale(float amax);

/// Whether a pattern, with the wildcards * and ?, matches whole parts of a dotted name.
bool matches_layer(const std::string& pattern, const std::string& layer);

bool is_named_as_head(std::string_view layer);

/// The parent of each part of this name that sounds like a router. It is one if that has experts.
std::vector<std::string> router_parents(std::string_view layer);

/// As JSON. Every linear layer but those `ignored` is in the format, NVFP4 or MXFP4.
struct ExportConfig {
  std::string quantization_config;  ///< for config.json
  std::string hf_quant_config;      ///< the whole of that file, or empty
};
ExportConfig export_config(Dialect dialect, WeightFormat format,
                           const std::vector<std::string>& ignored, bool quantizes_inputs);

}  // namespace perclock::internal
