#include "kernels/nvfp4/self_check.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <random>

#include "core/format.hpp"
#include "kernels/nvfp4/linear.hpp"
#include "runtime/cuda_error.hpp"
#include "runtime/per_context.hpp"

namespace perclock::internal {
namespace {

constexpr int k = 800;

// All are ragged in every tile, and the large ones have more tiles than a card has SMs.
constexpr std::array<LinearProblem, 4> trials{
    {{2100, 3080, k, DType::e2m1},
     {40, 3080, k, DType::e2m1},
     {300, 264, k, DType::e2m1, DType::f16},
     {2100, 3080, k, DType::e2m1, DType::bf16, false, true}}};

template <class T>
DeviceMemory upload(const std::vector<T>& values) {
  return copy_to_device(values.data(), values.size() * sizeof(T));
}

// Any codes, under scales of 1, 1.5 and 2. A product is then a multiple of 1/16 and at most 144, so
// FP32 holds every sum of k of them.
struct Operand {
  Operand(std::int64_t row_count, float global, std::mt19937& random)
      : rows(row_count), global_scale(upload(std::vector{global})) {
    std::vector<std::uint8_t> bytes(rows * k / 2);
    std::ranges::generate(bytes, std::ref(random));
    codes = upload(bytes);
    bytes.resize(rows * k / 16);
    std::ranges::generate(bytes, [&] { return 0x38 + 4 * (random() % 3); });
    scales = upload(bytes);
  }

  nvfp4::Quantized view() const {
    return {rows, k, static_cast<std::uint8_t*>(codes.get()),
            static_cast<std::uint8_t*>(scales.get()), static_cast<float*>(global_scale.get())};
  }

  std::int64_t rows;
  DeviceMemory global_scale;
  DeviceMemory codes;
  DeviceMemory scales;
};

std::vector<std::uint16_t> run_trial(const std::shared_ptr<const Card>& card, Variant variant,
                                     const LinearProblem& problem) {
  const std::int64_t m = problem.m;
  const std::int64_t n = problem.n;
  std::mt19937 random(1);
  const Operand x(m, 0.5, random);
  const Operand weights(n, 0.25, random);
  std::vector<std::uint16_t> bits(n);
  std::ranges::generate(bits, [&] { return 0x4180 + random() % 128; });  // 16 to 32, in BF16
  const DeviceMemory bias = upload(bits);
  bits.assign(m * n, 0xFFFF);
  const DeviceMemory y = upload(bits);

  nvfp4::LinearOptions options{.variant = std::string(name_of(variant))};
  if (problem.has_bias) options.bias = Array{bias.get(), problem.y_type, {n}};
  const PreparedWeights prepared(card, weights.view(), {}, nullptr, {.native = true});
  launch_linear(x.view(), prepared, {y.get(), problem.y_type, {m, n}}, options, nullptr);
  check_cuda(cudaMemcpy(bits.data(), y.get(), bits.size() * sizeof bits[0], cudaMemcpyDefault),
             "checking a variant");
  return bits;
}

std::optional<std::string> fault_of(Variant variant, const LinearProblem& problem,
                                    const Trial& trial,
                                    const std::vector<std::uint16_t>& expected) {
  try {
    const std::vector<std::uint16_t> found = trial(variant, problem);
    if (found == expected) return std::nullopt;
    return formatted("output {} of its self-check differs from the portable path's",
                     std::ranges::mismatch(found, expected).in1 - found.begin());
  } catch (const DeviceError& error) {
    try {
      trial(Variant::mma, problem);
    } catch (const DeviceError&) {
      throw DeviceError(formatted("the self-check of the variant {} left the GPU unusable: {}",
                                  name_of(variant), error.what()));
    }
    return formatted("its self-check failed: {}", error.what());
  }
}

}  // namespace

Trial trial_on_gpu(const Card& card) {
  return std::bind_front(run_trial, std::make_shared<const Card>(card));
}

Card vetted(Card card, const Trial& trial, const std::function<void(const std::string&)>& warn) {
  for (const LinearProblem& problem : trials) {
    if (card.natives.empty()) break;
    const std::vector<std::uint16_t> expected = trial(Variant::mma, problem);
    std::erase_if(card.natives, [&](const auto& native) {
      const Variant variant = native.first;
      if (obstacle_to(variant, problem, card.absences)) return false;
      const std::optional<std::string> fault = fault_of(variant, problem, trial, expected);
      if (!fault) return false;
      card.absences[variant] = *fault;
      card.failed.insert(variant);
      warn(formatted("the NVFP4 variant {} steps aside on {}: {}", name_of(variant), card.arch,
                     *fault));
      return true;
    });
  }
  return card;
}

std::shared_ptr<const Card> current_card(bool with_natives) {
  const Card& surveyed = once_per_context([] { return survey_card(); });
  const auto& portable = once_per_context([&] {
    auto card = std::make_shared<Card>(surveyed);
    card->natives.clear();
    return card;
  });
  if (!with_natives) return portable;
  return once_per_context([&] {
    return std::make_shared<const Card>(
        vetted(surveyed, trial_on_gpu(surveyed), [](const std::string& text) {
          std::fputs(("perclock: warning: " + text + "\n").c_str(), stderr);
        }));
  });
}

}  // namespace perclock::internal
