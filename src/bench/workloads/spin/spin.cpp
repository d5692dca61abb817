#include "bench/workloads/spin/spin.hpp"

#include <memory>
#include <utility>

#include "base/units.hpp"
#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spin/chain.hpp"

namespace perclock::internal {
namespace {

std::uint32_t walk(const Chain& chain) {
  std::uint32_t x = 0;
  for (std::uint32_t step = 0; step < chain.steps; ++step) {
    x = x * chain.multiplier + chain.increment;
    asm volatile("" : "+r"(x));  // opaque, or the compiler could fold steps together
  }
  return x;
}

// The chain's end without walking it: two steps of an affine map are one step of its square.
std::uint32_t jump(Chain chain) {
  std::uint32_t x = 0;
  for (; chain.steps > 0; chain.steps /= 2) {
    if (chain.steps % 2 == 1) x = x * chain.multiplier + chain.increment;
    chain.increment *= chain.multiplier + 1;
    chain.multiplier *= chain.multiplier;
  }
  return x;
}

class Spin final : public Workload {
 public:
  Spin(DeviceKind device, Chain chain, Description description)
      : device_(device),
        chain_(chain),
        description_(std::move(description)),
        result_(device, sizeof(std::uint32_t), 1) {}

  const Description& description() const override { return description_; }
  void poison_outputs() override { result_.poison(); }

  void launch(Stream stream, int /*copy*/) override {
    auto* const result = reinterpret_cast<std::uint32_t*>(result_.data(0));
    if (device_ == DeviceKind::cuda) {
      launch_chain(stream, chain_, result);
    } else {
      *result = walk(chain_);
    }
  }

  Check check_outputs(int /*copy*/) const override {
    const std::uint32_t found = result_.read_as<std::uint32_t>(0, 0, 1)[0];
    return check_equal("the end of the chain", found, jump(chain_));
  }

 private:
  DeviceKind device_;
  Chain chain_;
  Description description_;
  Buffer result_;
};

}  // namespace

Recipe spin_recipe(const Spec& spec, const RecipeTarget& /*target*/) {
  spec.allow_only({"steps"});
  const Chain chain{.steps = spec.get("steps", "100000", [](std::string_view text) {
    return static_cast<std::uint32_t>(parse_count(text, 1, 1'000'000'000));
  })};
  return {.terms = {"spin", "steps=" + std::to_string(chain.steps)},
          .build = [chain](BufferPool& pool, Description description) {
            return std::make_unique<Spin>(pool.device(), chain, std::move(description));
          }};
}

}  // namespace perclock::internal
