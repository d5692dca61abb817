#include "tools/workloads/moe_layer.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/moe/launch.hpp"
#include "tools/workloads/moe_weights.hpp"

namespace perclock::internal {
namespace {

using experts::Projection;

constexpr float expert_bias = 0.125;

std::uint64_t weights_of_one(const experts::Layout& layout) {
  return elements_of(layout, Projection::gate_up) + elements_of(layout, Projection::down);
}

// Of x and y, and of the experts that are touched. For FP4 that is their codes and scales.
std::uint64_t moved_bytes(const experts::Layout& layout, int tokens, int touched) {
  const std::uint64_t activations = std::uint64_t{4} * tokens * layout.hidden;
  if (layout.is_lossless()) return activations + layout.bytes() / layout.experts * touched;
  const std::uint64_t weights = touched * weights_of_one(layout);
  return activations + weights / 2 + weights / block_of(std::get<Fp4Kind>(layout.format));
}

BufferNeeds needs_of(const MoeProblem& problem, int touched) {
  const std::uint64_t x = std::uint64_t{1} * problem.tokens * problem.layout.hidden;
  const std::uint64_t b = source_elements(problem.layout);
  return {{{"a", problem.a, problem.dtype, x}, {"b", problem.b, problem.dtype, b}},
          2 * x,
          static_cast<double>(moved_bytes(problem.layout, problem.tokens, touched)) /
              static_cast<double>(4 * x + 2 * b)};
}

double activation_at(moe::Activation kind, double gate, double up) {
  using enum moe::Activation;
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  if (kind == relu2) return std::pow(std::max(up, 0.0), 2);
  if (kind == silu) return gate * sigmoid(gate) * up;
  if (kind == gelu) return gate * std::erfc(-gate / std::numbers::sqrt2) / 2 * up;
  if (kind == gelu_tanh)
    return gate * sigmoid(std::sqrt(8 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3))) *
           up;
  gate = std::min(gate, 7.0);
  return gate * sigmoid(1.702 * gate) * (std::clamp(up, -7.0, 7.0) + 1);
}

// Each copy has the same routing on other experts, or on another copy of the layer.
class MoeLayer final : public BufferedWorkload {
 public:
  MoeLayer(const MoeProblem& problem, std::vector<std::int32_t> ids, int touched, BufferPool& pool,
           Description description)
      : BufferedWorkload(pool, needs_of(problem, touched), std::move(description)),
        problem_(problem),
        routing_(std::move(ids)),
        touched_(touched),
        copies_of_a_layer_(problem.layout.experts / touched),
        layer_{problem.layout, experts::activation_of(problem.activation, {}, {})},
        plan_(plan_layer(problem.layout, problem.tokens, problem.top_k,
                         experts::current_gpu_for(problem.layout.format), problem.variant)),
        workspace_(pool.scratch(plan_.offsets.bytes)),
        weights_(problem, input(1)),
        ids_(DeviceKind::cuda, sizeof(std::int32_t) * routing_.size(), own_description().copies),
        shares_(DeviceKind::cuda, sizeof(float) * routing_.size(), 1),
        images_(pack_experts()) {
    for (int copy = 0; copy < own_description().copies; ++copy) {
      std::vector<std::int32_t> moved = routing_;
      for (std::int32_t& id : moved) id += first_expert(copy);
      move_bytes(DeviceKind::cuda, ids_.data(copy), moved.data(),
                 sizeof(std::int32_t) * moved.size());
    }
    const std::vector<float> shares(routing_.size(), share());
    move_bytes(DeviceKind::cuda, shares_.data(0), shares.data(), sizeof(float) * shares.size());

    Description& work = own_description();
    work.bytes = moved_bytes(layer_.layout, problem.tokens, touched);
    work.flops = 2.0 * static_cast<double>(routing_.size() * weights_of_one(problem.layout));
    work.arithmetic = {problem.dtype, DType::f32};
    work.configuration = {{"variant", std::string(name_of(plan_.variant))},
                          {"plan", to_string(plan_)},
                          {"reason", plan_.reason},
                          {"experts_touched", touched}};
  }

  void launch(Stream stream, int copy) override {
    layer_.image = images_.data(copy / copies_of_a_layer_);
    launch_layer(layer_, plan_,
                 {{problem_.dtype},
                  input(0).data(copy),
                  problem_.layout.hidden,
                  ids_.data(copy),
                  shares_.data(0),
                  output().data(copy),
                  {workspace_.data(0), plan_.offsets.bytes}},
                 stream);
  }

  Check check_outputs(int copy) const override {
    Check check;
    for (const int token : std::set{0, problem_.tokens - 1}) check += check_token(copy, token);
    return check;
  }

 private:
  int first_expert(int copy) const { return copy % copies_of_a_layer_ * touched_; }
  float share() const { return 1 / static_cast<float>(problem_.top_k); }

  Buffer allocate_images(int layers) const {
    require_memory(DeviceKind::cuda, Buffer::footprint(layer_.layout.bytes(), layers));
    return {DeviceKind::cuda, layer_.layout.bytes(), layers};
  }

  Buffer pack_experts() {
    experts::Layout& layout = layer_.layout;
    const int layers = ceil_div(own_description().copies, copies_of_a_layer_);
    Buffer images = allocate_images(layout.is_lossless() ? 1 : layers);
    experts::SideList side;
    for (int expert = 0; expert < layout.experts; ++expert) {
      for (const Projection projection : {Projection::gate_up, Projection::down}) {
        const experts::Place place{images.data(0), expert, projection};
        weights_.pack(layout, place, side);
        if (layout.has_biases)
          pack_biases(layout, place, std::vector(layout.rows(projection), expert_bias), Stream{});
      }
    }
    if (layout.is_lossless()) {
      layout.side_words = side.size();
      const Buffer first = std::exchange(images, allocate_images(layers));
      finish_image(layout, first.data(0), side, images.data(0), Stream{});
    }
    check_types(layout, {problem_.dtype});
    images.replicate();
    return images;
  }

  struct Sum {
    double value = 0;
    double squares = 0;  // of its terms
  };

  std::vector<Sum> product(int expert, Projection projection, const std::vector<double>& x) const {
    const std::vector<float> weights = weights_.values(expert, projection);
    std::vector<Sum> sums(problem_.layout.rows(projection),
                          {problem_.layout.has_biases ? expert_bias : 0});
    for (std::size_t at = 0; Sum& sum : sums) {
      for (const double value : x) {
        const double term = value * weights[at++];
        sum = {sum.value + term, sum.squares + term * term};
      }
    }
    return sums;
  }

  // The activations' roundings add up at random, or at worst like one rounding of their sum.
  Check check_token(int copy, std::size_t token) const {
    const experts::Layout& layout = problem_.layout;
    const std::size_t hidden = layout.hidden;
    const std::vector<double> x = input(0).values(copy, problem_.dtype, token * hidden, 1, hidden);
    std::vector<double> exact(hidden);
    std::vector<double> size(hidden);
    for (int k = 0; k < problem_.top_k; ++k) {
      const int expert = first_expert(copy) + routing_[token * problem_.top_k + k];
      const std::vector<Sum> sums = product(expert, Projection::gate_up, x);
      std::vector<double> activations(layout.intermediate);
      for (std::size_t i = 0; i < activations.size(); ++i) {
        activations[i] = activation_at(problem_.activation, sums[i].value,
                                       sums[sums.size() - activations.size() + i].value);
      }
      for (std::size_t i = 0; const Sum& sum : product(expert, Projection::down, activations)) {
        exact[i] += share() * sum.value;
        size[i++] += share() * 4 * (std::abs(sum.value) + std::sqrt(sum.squares));
      }
    }
    Check check;
    for (std::size_t i = 0;
         const double found : output().values(copy, problem_.dtype, token * hidden, 1, hidden)) {
      const double allowed =
          unit_roundoff(problem_.dtype) * size[i] + smallest_normal(problem_.dtype);
      const double error = std::abs(found - exact[i]) / allowed;
      check += error <= 1 ? Check{.elements = 1, .worst_error = error}
                          : Check{.elements = 1,
                                  .wrong = 1,
                                  .first_wrong = formatted("y[{}][{}] is {:g}, and should be {:g}",
                                                           token, i, found, exact[i])};
      ++i;
    }
    return check;
  }

  MoeProblem problem_;
  std::vector<std::int32_t> routing_;
  int touched_;
  int copies_of_a_layer_;
  experts::Layer layer_;
  experts::Plan plan_;
  Buffer workspace_;
  MoeWeights weights_;
  Buffer ids_;
  Buffer shares_;
  Buffer images_;
};

}  // namespace

Recipe moe_recipe(const Spec& spec, const RecipeTarget& target) {
  const MoeProblem problem = read_moe(spec);
  if (target.kind == DeviceKind::host) throw InputError("moe needs a GPU");
  return {.terms = terms_of(problem), .build = [=](BufferPool& pool, Description description) {
            std::vector<std::int32_t> ids = route_tokens(problem);
            const int touched = std::ranges::max(ids) + 1;
            return std::make_unique<MoeLayer>(problem, std::move(ids), touched, pool,
                                              std::move(description));
          }};
}

std::vector<std::string> moe_variants(const Spec& spec, const RecipeTarget& /*target*/) {
  std::vector<std::string> usable{"auto", "gemv", "mma"};
  if (experts::current_gpu_for(read_moe(spec).layout.format).wgmma) usable.emplace_back("wgmma");
  return usable;
}

}  // namespace perclock::internal
