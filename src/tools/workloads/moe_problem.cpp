#include "tools/workloads/moe_problem.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/format.hpp"
#include "kernels/fp4/variant.hpp"

namespace perclock::internal {
namespace {

// The defaults of the other keys.
struct NamedModel {
  std::string_view name;
  const char* format;
  const char* experts;
  const char* top_k;
  const char* hidden;
  const char* intermediate;
  const char* activation;
};

constexpr std::array<NamedModel, 6> named_models{{
    {"qwen3.5-35b-a3b", "nvfp4", "256", "8", "2048", "512", "silu"},
    {"gpt-oss-20b", "mxfp4", "32", "4", "2880", "2880", "clamped_swiglu"},
    {"gpt-oss-120b", "mxfp4", "128", "4", "2880", "2880", "clamped_swiglu"},
    {"deepseek-v4-flash", "mxfp4", "256", "6", "4096", "2048", "silu"},
    {"glm-5", "nvfp4", "256", "8", "6144", "2048", "silu"},
    {"mixtral-8x7b", "nvfp4", "8", "2", "4096", "14336", "silu"},
}};

NamedModel parse_model(std::string_view text) {
  std::vector<std::string_view> known;
  for (const NamedModel& model : named_models) {
    if (model.name == lowercase(text)) return model;
    known.push_back(model.name);
  }
  throw InputError(unknown_choice("model", text, known));
}

}  // namespace

MoeProblem read_moe(const Spec& spec) {
  using Text = std::string_view;
  spec.allow_only({"model", "tokens", "routing", "format", "experts", "top_k", "hidden",
                   "intermediate", "activation", "dtype", "variant", "operands", "a", "b"});
  const auto count = [&](const char* key, const char* usual, std::uint64_t most) {
    return static_cast<int>(
        spec.get(key, usual, [&](Text text) { return parse_count(text, 1, most); }));
  };
  const auto name = [&]<class Enum>(const char* key, const char* usual, Enum /*tag*/) {
    return spec.get(key, usual, [&](Text text) { return parse_name<Enum>(key, text); });
  };
  const NamedModel model = spec.get("model", named_models[0].name, parse_model);
  MoeProblem problem{.model = std::string(model.name),
                     .activation = name("activation", model.activation, moe::Activation{}),
                     .tokens = count("tokens", "16", LinearProblem::largest_extent),
                     .routing = name("routing", "uniform", RoutingKind{}),
                     .variant = spec.get("variant", "auto", experts::parse_variant)};
  problem.layout = experts::layout_of(spec.get("format", model.format, experts::parse_format),
                                      count("experts", model.experts, experts::max_experts),
                                      count("hidden", model.hidden, INT32_MAX),
                                      count("intermediate", model.intermediate, INT32_MAX),
                                      problem.activation != moe::Activation::relu2,
                                      problem.activation == moe::Activation::clamped_swiglu);
  problem.top_k = count("top_k", model.top_k, problem.layout.experts);
  problem.dtype = spec.get("dtype", "bf16", [&](Text text) {
    const DType type = parse_name_among("type", text, {DType::bf16, DType::f16});
    if (type == DType::f16 && !problem.layout.fits_f16)
      throw InputError("format=lossless needs bf16");
    return type;
  });
  const auto operand = [&](const char* key) {
    return spec.get(spec.has(key) ? key : "operands", "normal", [&](Text text) {
      if (names_file(text)) throw InputError("moe takes no file; time a layer from Python");
      return parse_generator(text, problem.dtype);
    });
  };
  problem.a = operand("a");
  problem.b = operand("b");
  return problem;
}

std::vector<std::string> terms_of(const MoeProblem& problem) {
  const experts::Layout& layout = problem.layout;
  std::vector<std::string> terms{
      "moe",
      "model=" + problem.model,
      formatted("tokens={}", problem.tokens),
      formatted("routing={}", name_of(problem.routing)),
      formatted("format={}", experts::format_name(layout.format)),
      formatted("experts={}", layout.experts),
      formatted("top_k={}", problem.top_k),
      formatted("hidden={}", layout.hidden),
      formatted("intermediate={}", layout.intermediate),
      formatted("activation={}", name_of(problem.activation)),
      formatted("dtype={}", name_of(problem.dtype)),
      formatted("variant={}", problem.variant ? name_of(*problem.variant) : "auto")};
  std::ranges::copy(operand_terms(problem.a, problem.b), std::back_inserter(terms));
  return terms;
}

std::vector<std::int32_t> route_tokens(const MoeProblem& problem) {
  const int count = problem.layout.experts;
  const int popular = std::max((count + 5) / 10, problem.top_k);
  const bool is_skewed = problem.routing == RoutingKind::skewed;
  std::mt19937 random(1);
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::int32_t> numbers(count, -1);
  std::int32_t touched = 0;
  std::vector<std::int32_t> ids;
  for (int token = 0; token < problem.tokens; ++token) {
    const bool is_rare = token % 5 == 4 && count - popular >= problem.top_k;
    const int first = is_skewed && is_rare ? popular : 0;
    const int last = is_skewed && !is_rare ? popular : count;
    for (int at = first; at < first + problem.top_k; ++at) {
      std::swap(order[at], order[at + random() % (last - at)]);
      std::int32_t& number = numbers[order[at]];
      if (number < 0) number = touched++;
      ids.push_back(number);
    }
  }
  return ids;
}

}  // namespace perclock::internal
