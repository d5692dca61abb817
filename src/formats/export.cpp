#include "formats/export.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "formats/mx.hpp"
#include "formats/nvfp4.hpp"

namespace perclock::internal {
namespace {

std::string_view own_name(std::string_view layer) { return layer.substr(layer.rfind('.') + 1); }

nlohmann::json modelopt_config(bool is_mx, const std::vector<std::string>& ignored,
                               bool quantizes_inputs) {
  const int block = is_mx ? mx_block : nvfp4_block;
  const std::string algorithm =
      std::string(quantizes_inputs ? "" : "W4A16_") + (is_mx ? "MXFP4" : "NVFP4");
  const nlohmann::json fp4{
      {"dynamic", false}, {"num_bits", 4}, {"type", "float"}, {"group_size", block}};
  nlohmann::json group{{"weights", fp4}, {"targets", {"Linear"}}};
  if (quantizes_inputs) group["input_activations"] = fp4;
  return {{"quant_method", "modelopt"}, {"quant_algo", algorithm},
          {"group_size", block},        {"config_groups", {{"group_0", group}}},
          {"ignore", ignored},          {"producer", {{"name", "perclock"}}}};
}

nlohmann::json compressed_tensors_config(bool is_mx, const std::vector<std::string>& ignored,
                                         bool quantizes_inputs) {
  const char* const format = is_mx ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
  nlohmann::json fp4{{"dynamic", false},
                     {"num_bits", 4},
                     {"type", "float"},
                     {"group_size", is_mx ? mx_block : nvfp4_block},
                     {"strategy", is_mx ? "group" : "tensor_group"},
                     {"symmetric", true},
                     {"scale_dtype", is_mx ? "torch.uint8" : "torch.float8_e4m3fn"}};
  nlohmann::json group{{"format", format},
                       {"weights", fp4},
                       {"targets", {"Linear"}},
                       {"input_activations", nullptr}};
  fp4["dynamic"] = "local";
  if (quantizes_inputs) group["input_activations"] = fp4;
  return {{"quant_method", "compressed-tensors"},
          {"format", format},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", group}}},
          {"ignore", ignored}};
}

}  // namespace

std::string scale_group_of(const std::string& layer) {
  static const std::map<std::string_view, std::string_view> first_of{
      {"k_proj", "q_proj"},
      {"v_proj", "q_proj"},
      {"up_proj", "gate_proj"},
      {"w3", "w1"},
      {"wk", "wq"},
      {"wv", "wq"},
      {"kv_a_proj_with_mqa", "q_a_proj"},
      {"in_proj_z", "in_proj_qkv"},
      {"in_proj_a", "in_proj_b"}};
  const auto first = first_of.find(own_name(layer));
  if (first == first_of.end()) return layer;
  return layer.substr(0, layer.size() - first->first.size()).append(first->second);
}

float shared_global_scale(float amax) {
  const float scale = std::max(nvfp4_global_scale(amax), std::numeric_limits<float>::min());
  return amax == 0 ? 1 : 1 / (1 / scale);
}

bool matches_layer(const std::string& pattern, const std::string& layer) {
  return fnmatch(("*." + pattern + ".*").c_str(), ("." + layer + ".").c_str(), 0) == 0;
}

bool is_named_as_head(std::string_view layer) {
  constexpr auto heads = name_list("lm_head", "head", "output", "embed_out", "classifier", "score");
  const bool is_in_a_block = layer.find_first_of("0123456789") != std::string_view::npos;
  return !is_in_a_block && std::ranges::count(heads, own_name(layer)) > 0;
}

std::vector<std::string> router_parents(std::string_view layer) {
  std::vector<std::string> parents;
  while (!layer.empty()) {
    const std::string_view own = own_name(layer);
    layer.remove_suffix(std::min(own.size() + 1, layer.size()));
    if (std::ranges::count(name_list("gate", "router", "shared_expert_gate"), own) > 0)
      parents.emplace_back(layer);
  }
  return parents;
}

ExportConfig export_config(Dialect dialect, WeightFormat format,
                           const std::vector<std::string>& ignored, bool quantizes_inputs) {
  const bool is_mx = format == WeightFormat::mxfp4;
  if (dialect == Dialect::compressed_tensors)
    return {compressed_tensors_config(is_mx, ignored, quantizes_inputs).dump(), ""};
  const nlohmann::json config = modelopt_config(is_mx, ignored, quantizes_inputs);
  const nlohmann::json own{{"producer", config["producer"]},
                           {"quantization",
                            {{"quant_algo", config["quant_algo"]},
                             {"kv_cache_quant_algo", nullptr},
                             {"group_size", config["group_size"]},
                             {"exclude_modules", ignored}}}};
  return {config.dump(), own.dump(2) + "\n"};
}

}  // namespace perclock::internal
