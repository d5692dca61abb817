#pragma once

// What a checkpoint says about its weights in JSON: config.json, hf_quant_config.json, the files'
// metadata, and ComfyUI's markers. An entry is applied, known to be harmless, or unsupported.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/scale_grid.hpp"

namespace perclock::internal {

/// ComfyUI's description of one layer.
struct LayerMarker {
  std::string format;
  std::vector<std::string> unsupported_entries;
};

/// From the text of a comfy_quant tensor. `place` names it in messages.
LayerMarker parse_marker(std::string_view text, const std::string& place);

class LayerPatterns;

struct QuantConfig {
  struct UnsupportedEntry {
    std::string reason;
    std::shared_ptr<const LayerPatterns> layers;  ///< null for all
    bool covers_floats = false;                   ///< and not only quantized weights
  };

  bool is_present = false;
  bool is_in_metadata = false;  ///< where ModelOpt puts it in a file that it may have swizzled
  bool interleaves_gate_and_up = false;
  std::set<std::uint64_t> group_sizes;
  std::set<std::pair<std::uint64_t, std::uint64_t>> blocks;  ///< rows and columns
  std::optional<ScaleLayout> scale_layout;
  std::optional<bool> high_nibble_first;
  std::map<std::string, LayerMarker, std::less<>> markers;  ///< from _quantization_metadata
  std::vector<UnsupportedEntry> unsupported_entries;
  std::multimap<std::string, std::string, std::less<>> unsupported_by_layer;

  // Neither throws: text that cannot be read counts as unsupported.
  void add_file(const std::filesystem::path& path);
  void add_metadata(const std::string& key, const std::string& text);

  /// The entries that may change what this layer's weight means, and that are not applied.
  std::vector<std::string> unsupported_entries_for(std::string_view layer, bool is_quantized) const;

  /// Null if there is none. A marker may leave out the first parts of its layer's name.
  const LayerMarker* marker_of(std::string_view layer) const;
};

}  // namespace perclock::internal
