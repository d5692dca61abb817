#include "tools/convert/plan.hpp"

#include <algorithm>
#include <regex>
#include <set>

#include "base/format.hpp"
#include "formats/layer.hpp"
#include "formats/mx.hpp"
#include "formats/nvfp4.hpp"
#include "formats/weight_values.hpp"

namespace perclock::internal {
namespace {

using Action = ConvertStep::Action;

// Only a model's code tells how a stack's axes and halves lie.
constexpr const char* stacks_need_python =
    "a stack of experts, which only perclock.from_pretrained converts";

StoredTensor new_tensor(std::string name, const char* dtype, const Extents& shape,
                        std::uint64_t width) {
  return {.name = std::move(name), .dtype = dtype, .shape = shape, .bytes = width * product(shape)};
}

// Without the model's code, names must tell what a matrix is.
bool is_conv1d(const std::string& model_type, const std::string& name) {
  static const std::regex layer(R"(.*\.(c_attn|q_attn|c_proj|c_fc)\.weight)");
  constexpr auto models =
      name_list("gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp");
  return std::ranges::count(models, model_type) > 0 && std::regex_match(name, layer);
}

bool is_embedding(const std::string& layer) {
  static const std::regex name(R"((.*\.)?([^.]*emb[^.]*|wte|wpe|shared|[^.]*_bias)(\.\d+)?)");
  return std::regex_match(layer, name);
}

bool is_in_a_block(const std::string& layer) {
  static const std::regex number(R"((^|\.)\d+\.)");
  return std::regex_search(layer, number);
}

// Given these models' experts one by one, transformers 5.17 leaves them random.
bool reads_only_stacks(const std::string& model_type) {
  constexpr auto families =
      name_list("diffusion_gemma", "gemma4", "gpt_oss", "granitemoe", "hy_v4", "inkling", "llama4",
                "mistral4", "openai_privacy_filter", "qwen3_vl_moe", "zaya");
  return std::ranges::any_of(families,
                             [&](std::string_view x) { return model_type.starts_with(x); });
}

bool is_fp4(const Weight& weight) { return weight.element == DType::e2m1; }

bool is_of_an_expert(const std::string& name) { return matches_layer("experts", name); }

// Of all the experts that run in one kernel with this one. Empty for any other weight.
std::string experts_layer_of(const std::string& name) {
  const std::size_t at = name.rfind(".experts.");
  return at == std::string::npos ? "" : name.substr(0, at + 1);
}

// Under compressed-tensors, plain transformers leaves such layers random. It refuses ModelOpt's.
bool is_misread(const Checkpoint& checkpoint, const std::string& model_type) {
  return std::ranges::any_of(checkpoint.tensors(), [&](const StoredTensor& x) {
    return is_of_an_expert(x.name) ||
           is_conv1d(model_type, x.name.substr(0, x.name.rfind("_packed")));
  });
}

class Planner {
 public:
  Planner(const Checkpoint& checkpoint, const ConvertRequest& request,
          const std::string& model_type)
      : checkpoint_(checkpoint), request_(request), model_type_(model_type) {
    plan_.target = request.target.value_or(WeightFormat::nvfp4);
    const bool misleads = is_misread(checkpoint, model_type);
    plan_.dialect =
        request.dialect.value_or(misleads ? Dialect::modelopt : Dialect::compressed_tensors);
    plan_.misleads_transformers = misleads && request.dialect == Dialect::compressed_tensors;
  }

  ConvertPlan plan() && {
    const Weights weights = weights_of(checkpoint_);
    for (const SkippedTensor& each : weights.skipped) {
      if (is_lost_weight(checkpoint_, each)) throw refusal(each.name, each.reason);
    }
    has_fp4_ = std::ranges::any_of(weights.known, is_fp4);
    for (const Weight& each : weights.known) {
      if (is_skipped(each)) skipped_experts_.insert(experts_layer_of(each.name));
    }
    skipped_experts_.erase("");
    for (const Weight& each : weights.known) add(each);
    check_patterns(weights);
    add_input_scales();
    for (const StoredTensor& each : checkpoint_.tensors()) {
      if (consumed_.contains(&each)) continue;
      if (is_about_activations(each.name) && checkpoint_.config().is_present) {
        ++plan_.dropped_scales;
      } else {
        plan_.steps.push_back({.action = Action::copy, .tensor = &each, .made = {each}});
      }
    }
    const auto changes = [&](const ConvertStep& x) {
      return request_.target != WeightFormat::bf16 ? x.makes_fp4() : x.action == Action::to_bf16;
    };
    if (std::ranges::none_of(plan_.steps, changes)) throw nothing_to_convert();
    std::ranges::sort(plan_.steps, {},
                      [](const ConvertStep& x) { return std::string_view(x.tensor->name); });
    // A head that is tied to the embeddings has no tensor of its own.
    if (checkpoint_.starting_with("lm_head.").empty()) plan_.ignored.emplace_back("lm_head");
    ignore_under_other_names();
    return std::move(plan_);
  }

 private:
  InputError refusal(const std::string& name, const std::string& cause) const {
    return InputError{formatted("{}: weight {}: {}", request_.source, in_quotes(name), cause)};
  }

  // transformers may give a layer another prefix than the checkpoint does, as in "model.visual".
  void ignore_under_other_names() {
    if (plan_.dialect != Dialect::compressed_tensors) return;
    std::set<std::string> endings;
    for (const std::string& layer : plan_.ignored) {
      if (layer.starts_with("model.") || layer == "lm_head") continue;
      const std::string ending = layer.substr(layer.find('.') + 1);
      const bool is_ambiguous = std::ranges::any_of(plan_.steps, [&](const ConvertStep& x) {
        return x.makes_fp4() && x.layer().ends_with("." + ending);
      });
      endings.insert(is_ambiguous ? layer : ending);
    }
    static const std::regex special(R"([^\w])");
    for (const std::string& each : endings)
      plan_.ignored.push_back(R"(re:(.*\.)?)" + std::regex_replace(each, special, R"(\$&)") + "$");
  }

  InputError nothing_to_convert() const {
    if (request_.target == WeightFormat::bf16)
      return InputError{request_.source + ": its weights are BF16 already"};
    const auto largest = std::ranges::max_element(plan_.left_out, {}, &LeftOut::bytes);
    return InputError{
        request_.source + ": it has no layer to convert" +
        (largest == plan_.left_out.end()
             ? ""
             : formatted("; for example {}: {}", in_quotes(largest->name), largest->reason))};
  }

  void check_patterns(const Weights& weights) const {
    for (const std::string& pattern : request_.skip) {
      if (std::ranges::none_of(weights.known,
                               [&](const Weight& x) { return matches_layer(pattern, x.name); }))
        throw InputError(
            formatted("--skip {}: it matches no layer; a pattern matches whole parts of a name, as "
                      "mlp.down_proj or 'layers.1?' does",
                      pattern));
    }
  }

  bool is_skipped(const Weight& weight) const {
    return skipped_experts_.contains(experts_layer_of(weight.name)) ||
           std::ranges::any_of(request_.skip,
                               [&](const std::string& x) { return matches_layer(x, weight.name); });
  }

  std::optional<std::string> why_not_quantized(const ConvertStep& step) const {
    const Weight& weight = step.weight;
    const std::string layer = step.layer();
    const bool is_expert =
        is_of_an_expert(weight.name) || (weight.shape.size() > 2 && matches_layer("*moe", layer));
    if (is_expert && (weight.shape.size() > 2 || weight.name.ends_with("bias")))
      return stacks_need_python;
    if (is_expert && weight.shape[0] % block() != 0)
      return formatted("K is no multiple of {}", block());  // in the expert's other matrix
    if (weight.shape.size() > 2 || !weight.name.ends_with(".weight")) return "not a linear layer";
    if (is_embedding(layer)) return "an embedding";
    if (is_named_as_head(layer)) return "the output head";
    if (!is_in_a_block(layer)) return "outside the numbered blocks";
    const auto has_experts = [&](const std::string& parent) {
      return parent.ends_with("moe") || !checkpoint_.starting_with(parent + ".experts.").empty();
    };
    if (std::ranges::any_of(router_parents(layer), has_experts)) return "a router";
    if (weight.shape[step.transposes ? 0 : 1] % block() != 0 || product(weight.shape) == 0)
      return formatted("K is no multiple of {}", block());
    if (has_fp4_ && !is_fp4(weight)) return "the source keeps it wider";
    return std::nullopt;
  }

  void add(const Weight& weight) {
    if (!weight.faults.empty()) throw refusal(weight.name, joined(weight.faults, "; "));
    const bool is_quantized = !is_float(*weight.codes) || weight.pre_quant_scale != nullptr;
    if (weight.shape.size() < 2 && !is_quantized) return;
    if (weight.shape.size() != 2 && is_quantized) throw refusal(weight.name, stacks_need_python);
    ConvertStep step{.action = Action::to_bf16, .tensor = weight.codes, .weight = weight};
    const bool is_conv = weight.shape.size() == 2 && is_conv1d(model_type_, weight.name);
    step.transposes = is_conv && !is_fp4(weight);
    if (request_.target != WeightFormat::bf16) {
      std::optional<std::string> reason =
          weight.format == plan_.target ? std::nullopt : why_not_quantized(step);
      if (is_skipped(weight)) reason = "--skip";
      if (!reason) {
        add_fp4(std::move(step));
        return;
      }
      leave_out(step, *reason, is_quantized);
      if (!is_quantized) return;
    } else if (!is_quantized && (weight.format == WeightFormat::bf16 || is_skipped(weight))) {
      return;
    }
    if (request_.target == WeightFormat::bf16 && is_of_an_expert(weight.name) &&
        reads_only_stacks(model_type_)) {
      throw refusal(
          weight.name,
          formatted("transformers reads the experts of {} only as stacks, which this cannot make",
                    model_type_));
    }
    step.transposes = is_conv && is_fp4(weight);
    Extents shape = weight.shape;
    if (step.transposes) std::ranges::reverse(shape);
    step.made = {new_tensor(weight.name, "BF16", shape, 2)};
    take(std::move(step));
  }

  void leave_out(const ConvertStep& step, std::string reason, bool is_quantized) {
    const Weight& weight = step.weight;
    if (weight.shape.size() == 2 && weight.name.ends_with(".weight"))
      plan_.ignored.push_back(step.layer());
    if (is_quantized) reason += formatted(", and its {} became BF16", name_of(weight.format));
    plan_.left_out.push_back(
        {weight.name, is_quantized ? 2 * product(weight.shape) : weight.codes->bytes, reason});
  }

  void add_fp4(ConvertStep step) {
    const Weight& weight = step.weight;
    const std::uint64_t rows = weight.shape[step.transposes ? 1 : 0];
    const std::uint64_t columns = weight.shape[step.transposes ? 0 : 1];
    const bool is_modelopt = plan_.dialect == Dialect::modelopt;
    const bool is_mx = plan_.target == WeightFormat::mxfp4;
    const bool is_kept = weight.format == plan_.target;
    const bool has_row_scales = is_kept && !is_mx && product(weight.global_scale->shape) > 1;
    const bool is_smoothed = is_kept && weight.pre_quant_scale != nullptr;
    if (has_row_scales || is_smoothed) {
      throw refusal(weight.name,
                    formatted("it has {}, which this would not keep; perclock.from_pretrained runs "
                              "it as it is, and --to bf16 applies it",
                              is_smoothed ? "a pre_quant_scale" : "several global scales"));
    }
    step.action = is_kept ? Action::keep_fp4 : Action::quantize;
    step.made = {
        new_tensor(weight.name + (is_modelopt ? "" : "_packed"), "U8", {rows, columns / 2}, 1),
        new_tensor(weight.name + "_scale", is_mx ? "U8" : "F8_E4M3", {rows, columns / block()}, 1)};
    if (!is_mx)
      step.made.push_back(new_scalar(weight.name + (is_modelopt ? "_scale_2" : "_global_scale")));
    take(std::move(step));
  }

  std::uint64_t block() const {
    return plan_.target == WeightFormat::mxfp4 ? mx_block : nvfp4_block;
  }

  StoredTensor new_scalar(std::string name) const {
    return new_tensor(std::move(name), "F32",
                      plan_.dialect == Dialect::modelopt ? Extents{} : Extents{1}, 4);
  }

  // They come from calibration, and let a GPU with FP4 tensor cores run W4A4.
  void add_input_scales() {
    if (plan_.target != WeightFormat::nvfp4) return;
    plan_.has_input_scales = std::ranges::all_of(plan_.steps, [](const ConvertStep& x) {
      const StoredTensor* const scale = x.weight.input_scale;
      return !x.makes_fp4() ||
             (x.action == Action::keep_fp4 && scale != nullptr && product(scale->shape) == 1);
    });
    for (ConvertStep& step : plan_.steps) {
      if (!plan_.has_input_scales || !step.makes_fp4()) continue;
      step.made.push_back(
          new_scalar(step.layer() + (plan_.dialect == Dialect::modelopt ? ".input_scale"
                                                                        : ".input_global_scale")));
      consumed_.insert(step.weight.input_scale);
    }
  }

  void take(ConvertStep step) {
    consumed_.insert(step.weight.tensors.begin(), step.weight.tensors.end());
    plan_.steps.push_back(std::move(step));
  }

  const Checkpoint& checkpoint_;
  const ConvertRequest& request_;
  const std::string& model_type_;
  bool has_fp4_ = false;
  ConvertPlan plan_;
  std::set<const StoredTensor*> consumed_;
  std::set<std::string> skipped_experts_;  // by layer, since its experts share one format
};

}  // namespace

std::uint64_t ConvertStep::bytes() const {
  std::uint64_t total = 0;
  for (const StoredTensor& each : made) total += each.bytes;
  return total;
}

ConvertPlan plan_conversion(const Checkpoint& checkpoint, const ConvertRequest& request,
                            const std::string& model_type) {
  return Planner(checkpoint, request, model_type).plan();
}

}  // namespace perclock::internal
