// The names that libraries give to the tensors of a layer.

#include "formats/layer.hpp"

#include <algorithm>
#include <cstring>

#include "base/format.hpp"
#include "formats/mx.hpp"

namespace perclock::internal {
namespace {

constexpr std::uint64_t most_marker_bytes = std::uint64_t{1} << 16U;

// What follows a weight's name.
constexpr auto scale_endings =
    name_list("_scale_inv", "_scale", "_scales", ".scales", "_weight_scale", "_weight_scale_inv");
constexpr auto global_scale_endings = name_list("_scale_2", "_weight_scale_2", "_global_scale");
constexpr auto other_endings =
    name_list("_zero_point", "_shape", "_g_idx", "_codebook", "_input_scale", "_pre_quant_scale");

// What stands in place of "weight": scales of DeepSeek-V4, ComfyUI and Mistral, then the parts of
// GPTQ's, AWQ's, MLX's and compressed-tensors' sparse layers.
constexpr auto scale_names = name_list("scale", "scale_weight", "qscale_weight");
constexpr auto other_names =
    name_list("scales", "qzeros", "g_idx", "biases", "bitmask", "row_offsets", "shape");

constexpr auto about_activations =
    name_list("input_scale", "input_global_scale", "input_zero_point", "output_scale",
              "output_global_scale", "output_zero_point", "input_scale_ub", "activation_scale",
              "act_scale", "scale_input", "qscale_act", "q_scale", "k_scale", "v_scale", "kv_scale",
              "k_zero_point", "v_zero_point", "prob_scale", "_amax");

// A weight of floats shares its module with parameters of all kinds. Only these are about it.
constexpr auto about_floats = name_list("weight_", "weight.", "scale_weight", "pre_quant_scale",
                                        "lora_", "hadamard", "rotation", "smooth");

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string module_prefix(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

void append_each(std::vector<std::string>& names, const std::string& start, const auto& endings) {
  for (const std::string_view ending : endings) names.push_back(start + std::string(ending));
}

bool is_all_zeros(const StoredTensor& tensor) {
  constexpr std::uint64_t piece = std::uint64_t{1} << 20U;
  for (std::uint64_t first = 0; first < tensor.bytes; first += piece) {
    if (std::ranges::max(read_bytes(tensor, first, piece)) != 0) return false;
  }
  return true;
}

bool holds_shape(const StoredTensor& tensor, const Extents& shape) {
  if ((tensor.dtype != "I64" && tensor.dtype != "I32") || tensor.shape != Extents{shape.size()})
    return false;
  const std::vector<std::uint8_t> bytes = read_bytes(tensor);
  const std::size_t width = tensor.dtype == "I64" ? 8 : 4;
  Extents stored(shape.size());
  for (std::size_t i = 0; i < stored.size(); ++i) std::memcpy(&stored[i], &bytes[i * width], width);
  return stored == shape;
}

std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t most = 4;
  for (std::string& name : names) name = in_quotes(printable(name));
  if (const std::size_t count = names.size(); count > most) {
    names.resize(most - 1);
    names.push_back(formatted("{} more", count - names.size()));
  }
  return listed(names);
}

}  // namespace

bool has_blocks(const StoredTensor& codes) {
  return (codes.name.ends_with("_blocks") || codes.name.ends_with(".blocks")) &&
         codes.dtype == "U8" && codes.shape.size() >= 2 && codes.shape.back() == mx_block / 2;
}

std::string weight_name(const StoredTensor& codes) {
  const std::string& name = codes.name;
  if (has_blocks(codes)) return name.substr(0, name.size() - std::size("blocks"));
  if (name.ends_with("weight_packed")) return name.substr(0, name.size() - std::size("packed"));
  const bool stands_in = last_part(name) == "qweight" || name.ends_with(".compressed");
  return stands_in ? module_prefix(name) + "weight" : name;
}

std::vector<std::string> companions_of(const StoredTensor& codes) {
  const std::string name = weight_name(codes);
  const bool is_module = last_part(name) == "weight";
  std::vector<std::string> names;
  // Beside floats, an "x_scale" or a "LAYER.scale" may be a parameter in its own right.
  if (is_float(codes) && !is_module) return names;
  append_each(names, name, scale_endings);
  append_each(names, name, global_scale_endings);
  append_each(names, name, other_endings);
  if (is_module && (!is_float(codes) || name != codes.name)) {
    append_each(names, module_prefix(name), scale_names);
    append_each(names, module_prefix(name), other_names);
  }
  return names;
}

bool is_about_activations(std::string_view name) {
  return std::ranges::count(about_activations, last_part(name)) > 0;
}

bool belongs_to_no_weight(std::string_view name) {
  constexpr auto others =
      name_list("pre_quant_scale", "_pre_quant_scale", "comfy_quant", "scaled_fp8");
  return is_about_activations(name) || std::ranges::count(others, last_part(name)) > 0;
}

bool is_named_as_companion(std::string_view name) {
  const std::string_view part = last_part(name);
  const auto is_in = [&](const auto& endings) {
    return std::ranges::count(endings, part.substr(std::size("weight") - 1)) > 0;
  };
  return part.starts_with("weight") &&
         (is_in(scale_endings) || is_in(global_scale_endings) || is_in(other_endings));
}

Layer::Layer(const Checkpoint& checkpoint, const StoredTensor& codes)
    : checkpoint_(checkpoint),
      codes_(codes),
      weight_name_(weight_name(codes)),
      is_module_(last_part(weight_name_) == "weight"),
      prefix_(module_prefix(weight_name_)),
      taken_{&codes} {
  if (!is_module_) return;
  if (const StoredTensor* const marker = take_first({prefix_ + "comfy_quant"})) {
    const std::vector<std::uint8_t> text = read_bytes(*marker, 0, most_marker_bytes);
    own_marker_ = parse_marker(std::string(text.begin(), text.end()),
                               "ComfyUI's " + in_quotes(printable(marker->name)));
  }
  listed_marker_ = config().marker_of(std::string_view(prefix_).substr(0, prefix_.rfind('.')));
}

const StoredTensor* Layer::take_first(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (const StoredTensor* const tensor = checkpoint_.find(name))
      return taken_.emplace_back(tensor);
  }
  return nullptr;
}

const StoredTensor* Layer::take_scale() {
  std::vector<std::string> names;
  append_each(names, weight_name_, scale_endings);
  if (is_module_) append_each(names, prefix_, scale_names);
  return take_first(names);
}

const StoredTensor* Layer::take_global_scale() {
  std::vector<std::string> names;
  append_each(names, weight_name_, global_scale_endings);
  return take_first(names);
}

const StoredTensor* Layer::take_pre_quant_scale() {
  if (!is_module_) return take_first({weight_name_ + "_pre_quant_scale"});
  return take_first({prefix_ + "pre_quant_scale", prefix_ + "input_quantizer._pre_quant_scale"});
}

const StoredTensor* Layer::input_scale() const {
  for (const char* const name : {"input_global_scale", "input_scale"}) {
    const StoredTensor* const scale =
        checkpoint_.find((is_module_ ? prefix_ : weight_name_ + "_") + name);
    if (scale != nullptr && is_float(*scale)) return scale;
  }
  return nullptr;
}

std::vector<const StoredTensor*> Layer::tensors() const {
  std::vector<const StoredTensor*> all = taken_;
  for (const char* const ending : {"_shape", "_zero_point"}) {
    if (const StoredTensor* const tensor = checkpoint_.find(weight_name_ + ending))
      all.push_back(tensor);
  }
  return all;
}

bool Layer::may_matter(const std::string& sibling, const Weight& weight) const {
  const StoredTensor* const tensor = checkpoint_.find(sibling);
  if (std::ranges::count(taken_, tensor) > 0) return false;
  const std::string rest = sibling.substr(is_module_ ? prefix_.size() : weight_name_.size() + 1);
  if (is_about_activations(rest)) return false;
  if (rest.ends_with("bias") && !rest.starts_with("weight")) return false;
  // With no prefix, the other modules are no part of this one.
  if (is_module_ && prefix_.empty() && rest != last_part(rest) && !rest.starts_with("weight"))
    return false;
  if (tensor != nullptr && rest.ends_with("zero_point")) return !is_all_zeros(*tensor);
  if (tensor != nullptr && rest == "weight_shape") return !holds_shape(*tensor, weight.shape);
  if (!is_float(codes_) || weight_name_ != codes_.name) return true;
  if (!is_module_) return rest == "weight_scale";
  return std::ranges::any_of(about_floats, [&](std::string_view word) {
    return word.starts_with("weight") ? rest.starts_with(word)
                                      : rest.find(word) != std::string::npos;
  });
}

std::vector<std::string> Layer::unsupported_siblings(const Weight& weight) const {
  std::vector<std::string> here;
  std::vector<std::string> elsewhere;
  for (const std::string& start :
       is_module_ ? std::vector{prefix_} : std::vector{weight_name_ + "_", weight_name_ + "."}) {
    for (const StoredTensor& tensor : checkpoint_.starting_with(start)) {
      if (may_matter(tensor.name, weight)) here.push_back(tensor.name);
    }
    for (const std::string& name : checkpoint_.in_other_shards(start)) {
      if (may_matter(name, weight)) elsewhere.push_back(name);
    }
  }
  const bool is_quantized = !is_float(codes_);
  // Their module's, where it does not say which weight they serve. The last is torchao's.
  for (const char* const name : {"pre_quant_scale", "comfy_quant", "_weight_scale"}) {
    if (is_quantized && !is_module_ && checkpoint_.find(prefix_ + name) != nullptr)
      here.push_back(prefix_ + name);
  }
  std::vector<std::string> reasons;
  if (!here.empty())
    reasons.push_back("it comes with " + some_of(here) + ", which perclock cannot apply");
  if (!elsewhere.empty()) {
    reasons.push_back("the index puts " + some_of(elsewhere) +
                      " in another shard; give the whole model's folder");
  }
  return reasons;
}

std::vector<std::string> Layer::unsupported_entries(const Weight& weight) const {
  std::vector<std::string> reasons = unsupported_siblings(weight);
  const bool is_quantized = !is_float(codes_);
  if (marker() != nullptr && is_quantized)
    std::ranges::copy(marker()->unsupported_entries, std::back_inserter(reasons));
  if (is_quantized || (is_module_ && codes_.shape.size() >= 2)) {
    const std::string name = is_module_ ? prefix_.substr(0, prefix_.rfind('.')) : weight_name_;
    std::ranges::move(config().unsupported_entries_for(name, is_quantized),
                      std::back_inserter(reasons));
  }
  return reasons;
}

}  // namespace perclock::internal
