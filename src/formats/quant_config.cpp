#include "formats/quant_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/json_walk.hpp"
#include "base/names.hpp"
#include "formats/binary_file.hpp"
#include "formats/layer_patterns.hpp"

namespace perclock::internal {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t most_config_bytes = 50'000'000;
constexpr std::size_t max_unsupported = 100;

constexpr auto known_methods =
    name_list("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mixed", "compressed-tensors",
              "compressed_tensors", "fp8", "mxfp8", "mxfp4", "nvfp4", "fbgemm_fp8", "quark");

// The values of ModelOpt's quant_algo, and of compressed-tensors' and ComfyUI's format, whose
// tensors say the rest.
constexpr auto known_schemes =
    name_list("fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "fp8_pb_real", "fp8_block_scales",
              "nvfp4", "nvfp4_awq", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "mxfp4", "w4a16_mxfp4",
              "w4a8_mxfp4_fp8", "w4a8_mxfp4_mxfp8", "mxfp8", "mixed_precision", "mixed-precision",
              "dense", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
              "mxfp4-pack-quantized", "mxfp8-quantized", "float8_e4m3fn", "float8_e5m2");

// They are about activations, or say what the tensors show anyway, or tell how these were made.
constexpr auto harmless_keys = name_list(
    "producer", "provider", "source", "description", "comment", "notes", "version", "targets",
    "quantization_status", "global_compression_ratio", "moe_sparsity_config", "input_activations",
    "output_activations", "input_tensors", "output_tensors", "bias", "softmax_quant_spec",
    "target_device", "quant_mode", "export", "num_bits", "type", "dtype", "strategy", "qscheme",
    "ch_axis", "dynamic", "is_dynamic", "symmetric", "actorder", "has_zero_point", "zp_dtype",
    "pre_quant_scale", "fmt", "scale_fmt", "expert_dtype", "store_dtype", "dequantize",
    "round_method", "mx_element_dtype", "is_scale_quant", "weight_per_tensor", "act_per_tensor",
    "packed_modules_mapping", "run_compressed", "full_precision_matrix_mult", "orig_dtype",
    "orig_shape", "scale_dtype", "scale_type", "scale_format", "scale_calculation_mode",
    "max_input_numel");
constexpr auto harmless_prefixes = name_list("activation_", "kv_", "calib", "observer", "ignore",
                                             "exclude", "modules_to_", "skip");

// A key of a file's metadata that holds one of these is about the order of its bytes.
constexpr auto layout_words = name_list("swizzl", "nibble", "scale_layout", "hadamard", "convrot");

bool is_unset(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().empty();
  return value.empty() || value == false || value == 0;
}

std::string text_in(const Json& value) {
  return value.is_string() ? lowercase(value.get_ref<const std::string&>()) : "";
}

bool is_one_of(const auto& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool is_harmless_key(std::string_view key) {
  return is_one_of(harmless_keys, key) ||
         std::ranges::any_of(harmless_prefixes, [&](auto each) { return key.starts_with(each); });
}

// Null if there is none.
const Json& member(const Json& object, const char* key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

std::string not_applied(const std::string& place, const std::string& key, const Json& value) {
  std::string text = value.dump(-1, ' ', true);
  if (text.size() > 60) text.replace(57, std::string::npos, "...");
  return formatted("{} has {}: {}, which perclock cannot apply", place, in_quotes(printable(key)),
                   text);
}

// Throws InputError, with the cause alone.
Json parse_config(std::string_view text) {
  if (text.size() > most_config_bytes) throw InputError("it has over 50 MB");
  // Python writes these for numbers, as in the configs of Mamba models. None is needed here.
  std::string strict(text);
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    for (std::size_t at = 0; (at = strict.find(word, at)) != std::string::npos;)
      strict.replace(at, word.size(), "0" + std::string(word.size() - 1, ' '));
  }
  walk_json(strict, [](JsonPath /*path*/, const JsonValue& /*value*/) {});  // limits the depth
  return Json::parse(strict);
}

LayerMarker marker_in(const Json& entry, const std::string& place) {
  LayerMarker marker{text_in(member(entry, "format"))};
  if (!is_one_of(known_schemes, marker.format))
    marker.unsupported_entries.push_back(not_applied(place, "format", member(entry, "format")));
  if (!entry.is_object()) return marker;
  for (const auto& [key, value] : entry.items()) {
    if (key != "format" && key != "group_size" && !is_harmless_key(key) && !is_unset(value))
      marker.unsupported_entries.push_back(not_applied(place, key, value));
  }
  return marker;
}

// One pattern, or a list of them.
std::vector<std::string> patterns_in(const Json& list) {
  std::vector<std::string> patterns;
  for (const Json& each : list) patterns.push_back(each.is_string() ? each.get<std::string>() : "");
  return patterns;
}

// Reads one quantization config, or the part of one that is about some layers.
class ConfigReader {
 public:
  ConfigReader(QuantConfig& config, std::string place)
      : config_(config), place_(std::move(place)) {}

  void read(const Json& entries) {
    if (entries.is_array()) {
      for (const Json& stage : entries) read(stage);
    } else if (entries.is_object()) {
      config_.is_present = config_.is_present || !entries.empty();
      for (const auto& [key, value] : entries.items()) {
        if (!take_layout(key, value) && !is_unset(value) && !take(key, value)) object(key, value);
      }
    }
  }

 private:
  void object(const std::string& key, const Json& value, bool covers_floats = false) {
    std::string reason = not_applied(place_, key, value);
    if (layer_) {
      config_.unsupported_by_layer.emplace(*layer_, std::move(reason));
    } else if (config_.unsupported_entries.size() < max_unsupported) {
      if (scope_ != nullptr && !patterns_) {
        patterns_ = std::make_shared<LayerPatterns>(patterns_in(member(*scope_, "targets")),
                                                    patterns_in(member(*scope_, "ignore")));
      }
      config_.unsupported_entries.push_back({std::move(reason), patterns_, covers_floats});
    } else {
      config_.unsupported_entries.back() = {std::move(reason), nullptr, true};
    }
  }

  ConfigReader within(const Json& scope) const {
    ConfigReader reader(config_, place_);
    reader.scope_ = &scope;
    return reader;
  }

  // These two keys are SGLang's.
  bool take_layout(const std::string& key, const Json& value) {
    if (scope_ != nullptr || layer_) return false;
    if (key == "swap_weight_nibbles" && value.is_boolean()) {
      config_.high_nibble_first = value.get<bool>();
      return true;
    }
    if (key != "checkpoint_weight_scale_layout" || (value != "linear" && value != "swizzled"))
      return false;
    config_.scale_layout = value == "linear" ? ScaleLayout::rows : ScaleLayout::tiles_128x4;
    return true;
  }

  bool take(const std::string& key, const Json& value) {
    if (key == "quant_method") return is_one_of(known_methods, text_in(value));
    if (key == "quant_algo" || key == "quant_type" || key == "format")
      return is_one_of(known_schemes, text_in(value));
    if (key == "group_size") {
      if (value.is_number_unsigned()) config_.group_sizes.insert(value.get<std::uint64_t>());
      return value.is_number_integer();  // -1 is a whole row
    }
    if (key == "weight_block_size" || key == "block_structure" || key == "block_size")
      return take_block(value);
    if (key == "algo_config") return !has_rotation(value);
    return take_nested(key, value) || is_harmless_key(key);
  }

  bool take_block(const Json& value) {
    const auto is_size = [](const Json& each) { return each.is_number_unsigned() && each != 0; };
    if (!value.is_array() || value.size() != 2 || !std::ranges::all_of(value, is_size))
      return false;
    config_.blocks.emplace(value[0].get<std::uint64_t>(), value[1].get<std::uint64_t>());
    return true;
  }

  // Quark's other algorithms leave nothing to do at run time.
  static bool has_rotation(const Json& algorithms) {
    return std::ranges::any_of(algorithms, [](const Json& each) {
      return text_in(member(each, "name")).find("rot") != std::string::npos;
    });
  }

  bool take_nested(const std::string& key, const Json& value) {
    if (!value.is_structured()) return false;
    if (is_one_of(name_list("quantization", "weights", "weight", "global_quant_config"), key)) {
      read(value);
    } else if (key == "layer_quant_config" || key == "layer_type_quant_config") {
      for (const Json& each : value) read(each);
    } else if (key == "config_groups") {
      take_groups(value);
    } else if (key == "quantized_layers") {
      for (const auto& [layer, entries] : value.items()) {
        ConfigReader reader(config_, place_);
        reader.layer_ = layer;
        reader.read(entries);
      }
    } else if (key == "transform_config") {
      return take_transforms(member(value, "config_groups"));
    } else if (key == "sparsity_config") {
      const Json& format = member(value, "format");
      if (!is_unset(format) && format != "dense") within(value).object(key, format);
    } else {
      return false;
    }
    return true;
  }

  // Targets overlap: a class can take the layers that no name does. So beside a group of floats, a
  // group of integers is left to its tensors, whose types and shapes tell it apart.
  void take_groups(const Json& groups) {
    const auto type_of = [](const Json& group) { return member(member(group, "weights"), "type"); };
    const bool has_floats =
        std::ranges::any_of(groups, [&](const Json& each) { return type_of(each) == "float"; });
    for (const Json& group : groups) {
      if (type_of(group).is_null() || type_of(group) == "float") {
        within(group).read(group);
      } else if (!has_floats) {
        within(group).object("type", type_of(group));
      }
    }
  }

  // A transform that is fused into the weights, or that acts inside attention, needs nothing
  // applied to the stored weights.
  bool take_transforms(const Json& schemes) {
    constexpr auto harmless = name_list("weight_input", "weight_output", "q_attn", "k_cache");
    for (const Json& scheme : schemes) {
      for (const Json& step : member(scheme, "apply")) {
        const Json& location = member(step, "location");
        if (is_one_of(harmless, text_in(location))) continue;
        const Json summary{{"type", member(scheme, "type")}, {"location", location}};
        within(step).object("transform_config", summary, true);
      }
    }
    return schemes.is_object();
  }

  QuantConfig& config_;
  std::string place_;
  std::optional<std::string> layer_;
  const Json* scope_ = nullptr;
  std::shared_ptr<const LayerPatterns> patterns_;  ///< of `scope_`, once they are needed
};

std::string unreadable(const std::string& place, const InputError& error) {
  return formatted("{} cannot be read, and may say what the weight means ({})", place,
                   error.what());
}

}  // namespace

LayerMarker parse_marker(std::string_view text, const std::string& place) {
  try {
    return marker_in(parse_config(text), place);
  } catch (const InputError& error) {
    return {.unsupported_entries = {unreadable(place, error)}};
  }
}

void QuantConfig::add_file(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  try {
    const Json whole = parse_config(BinaryFile(path).text(0, most_config_bytes + 1));
    ConfigReader reader(*this, name);
    if (name != "config.json") {
      reader.read(whole);
      return;
    }
    interleaves_gate_and_up = member(whole, "model_type") == "gpt_oss";
    for (const Json* const model : {&whole, &member(whole, "text_config")}) {
      for (const char* const key : {"quantization_config", "compression_config", "quantization"})
        reader.read(member(*model, key));
    }
  } catch (const InputError& error) {
    unsupported_entries.push_back({unreadable(name, error)});
  }
}

void QuantConfig::add_metadata(const std::string& key, const std::string& text) {
  const std::string place = "the file's " + in_quotes(printable(key));
  const auto is_in_key = [&](auto word) { return lowercase(key).find(word) != std::string::npos; };
  try {
    if (key == "quantization_config") {
      is_in_metadata = true;
      ConfigReader(*this, place).read(parse_config(text));
    } else if (key == "_quantization_metadata") {
      const Json whole = parse_config(text);
      for (const auto& [layer, entry] : member(whole, "layers").items())
        markers.emplace(layer,
                        marker_in(entry.is_string() ? Json{{"format", entry}} : entry, place));
    } else if (std::ranges::any_of(layout_words, is_in_key)) {
      const std::string word = lowercase(text);
      const Json value = word == "true" || word == "false" ? Json(word == "true") : Json(text);
      ConfigReader(*this, "the file's metadata").read(Json{{key, value}});
    }
  } catch (const InputError& error) {
    unsupported_entries.push_back({unreadable(place, error)});
  }
}

std::vector<std::string> QuantConfig::unsupported_entries_for(std::string_view layer,
                                                              bool is_quantized) const {
  std::vector<std::string> reasons;
  const auto add = [&](const std::string& reason) {
    if (reasons.size() < 3 && !is_one_of(reasons, reason)) reasons.push_back(reason);
  };
  for (const UnsupportedEntry& each : unsupported_entries) {
    if ((is_quantized || each.covers_floats) && (!each.layers || each.layers->covers(layer)))
      add(each.reason);
  }
  // An entry may name a module that holds the layer, as for all of a block's experts.
  for (std::string_view module = layer; is_quantized;) {
    const auto [first, last] = unsupported_by_layer.equal_range(module);
    std::for_each(first, last, [&](const auto& each) { add(each.second); });
    const std::size_t dot = module.rfind('.');
    if (dot == std::string_view::npos) break;
    module = module.substr(0, dot);
  }
  return reasons;
}

const LayerMarker* QuantConfig::marker_of(std::string_view layer) const {
  for (;;) {
    if (const auto found = markers.find(layer); found != markers.end()) return &found->second;
    const std::size_t dot = layer.find('.');
    if (dot == std::string_view::npos) return nullptr;
    layer.remove_prefix(dot + 1);
  }
}

}  // namespace perclock::internal
