#include "kernels/nvfp4/card.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <random>

#include "base/cuda/context.hpp"
#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/nvfp4/linear.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {
namespace {

void add_library(Card& card, bool has_fp4_cores) {
  try {
    card.library = shared_cublas_handle();
  } catch (const DeviceError& error) {
    card.absences[Variant::expand] = card.absences[Variant::cublaslt] = error.what();
    return;
  }
  if (!has_fp4_cores) return;
  card.natives[Variant::cublaslt] = [library = card.library](const NativeProduct& product,
                                                             Stream stream) {
    launch_block_scaled(library.get(), product, stream);
  };
}

void add_sm120_kernels(Card& card) {
#ifdef PERCLOCK_SM120
  card.natives[Variant::sm120_pingpong] = launch_sm120_pingpong;
  card.natives[Variant::sm120_cooperative] = launch_sm120_cooperative;
  card.natives[Variant::sm120_wide] = launch_sm120_wide;
#else
  for (const Variant variant :
       {Variant::sm120_pingpong, Variant::sm120_cooperative, Variant::sm120_wide})
    card.absences[variant] = "this perclock was built without PERCLOCK_SM120";
#endif
}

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

Card survey_card() {
  require_sm80("nvfp4.linear");
  const GpuLimits limits = limits_of(current_device());
  const int major = limits.compute_capability / 10;
  Card card{.device = current_device(),
            .arch = formatted("sm_{}", limits.compute_capability),
            .sms = limits.sms};
  if (major == 9) card.wgmma = load_wgmma_kernels();
  add_library(card, major >= 10);
  if (major == 12) add_sm120_kernels(card);

  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    const auto needs = [&](const char* what) {
      card.absences.emplace(variant, formatted("it needs {}, and this GPU is {}", what, card.arch));
    };
    if (is_wgmma(variant) && major != 9) needs("sm_90");
    if (is_native(variant) && !card.natives.contains(variant))
      needs(variant == Variant::cublaslt ? "sm_100 or newer" : "sm_120 or sm_121");
  }
  return card;
}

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
