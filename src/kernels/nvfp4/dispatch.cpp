#include "kernels/nvfp4/dispatch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/format.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {
namespace {

// No kernel takes fewer tokens at a time, so up to here M matters little.
constexpr int few_tokens = 8;

// In doublings. The order of the variants turns on M most of all.
double distance(const TunedShape& entry, const LinearProblem& problem) {
  const auto apart = [](double a, double b) { return std::abs(std::log2(a / b)); };
  return (problem.m <= few_tokens ? 0.25 : 4) * apart(entry.m, problem.m) +
         apart(entry.n, problem.n) + apart(entry.k, problem.k);
}

// Kernels take tokens in powers of two, so an entry with another says less than the rule does.
bool is_in_reach(const TunedShape& entry, const LinearProblem& problem) {
  const auto tile = [](int m) {
    return std::bit_ceil(static_cast<unsigned>(std::max(m, few_tokens)));
  };
  return tile(entry.m) == tile(problem.m);
}

Decision by_rule(const LinearProblem& problem, const Absences& absences) {
  const auto can_run = [&](Variant variant) { return !obstacle_to(variant, problem, absences); };
  if (problem.m <= few_tokens) return {Variant::mma, "8 tokens or fewer are bound by DRAM"};
  for (const Variant variant : {Variant::cublaslt, Variant::sm120_pingpong,
                                Variant::sm120_cooperative, Variant::sm120_wide}) {
    if (can_run(variant)) return {variant, "the card has FP4 tensor cores"};
  }
  const bool has_wgmma = can_run(Variant::wgmma);
  if (problem.m > (has_wgmma ? 8192 : 64) && can_run(Variant::expand))
    return {Variant::expand, "so many tokens repay an expansion"};
  return has_wgmma ? Decision{Variant::wgmma, "the card has wgmma"}
                   : Decision{Variant::mma, "no other variant suits"};
}

}  // namespace

std::optional<std::string> obstacle_to(Variant variant, const LinearProblem& problem,
                                       const Absences& absences) {
  if (absences.contains(variant)) return absences.at(variant);
  if (!is_native(variant)) return std::nullopt;
  if (!problem.is_w4a4()) return "it needs NVFP4 activations";
  if (!problem.keeps_native) return "it needs weights that were prepared for it";
  if (variant == Variant::cublaslt && problem.has_bias)
    return "it takes no bias, since some of its kernels round before they add one";
  if (problem.has_column_scales) return "it needs one global scale for all the weights";
  if (problem.n % native_n_multiple != 0 || problem.k % native_k_multiple != 0)
    return formatted("it needs N to be a multiple of {}, and K of {}", native_n_multiple,
                     native_k_multiple);
  if (variant != Variant::cublaslt && problem.y_type != DType::bf16) return "it writes only BF16";
  return std::nullopt;
}

Decision dispatch(const LinearProblem& problem, const std::string& arch, const Absences& absences,
                  std::span<const TuningTable> tables) {
  // Without FP4 tensor cores, NVFP4 activations are widened and then run as any others.
  const bool kind_matters =
      !absences.contains(Variant::cublaslt) || !absences.contains(Variant::sm120_pingpong);
  std::optional<Decision> decision;
  double least = std::numeric_limits<double>::infinity();
  for (const TuningTable& table : tables) {
    for (const TunedShape& entry : table.entries) {
      if (entry.arch != arch || (kind_matters && entry.is_w4a4 != problem.is_w4a4()) ||
          !is_in_reach(entry, problem) || obstacle_to(entry.variant, problem, absences))
        continue;
      const double away = distance(entry, problem);
      if (away >= least) continue;
      least = away;
      // The best height of a block turns on how the shape divides over the SMs.
      const Variant variant = away > 0 && is_wgmma(entry.variant) ? Variant::wgmma : entry.variant;
      decision = {variant, away == 0 ? formatted("{} has this shape", table.source)
                                     : formatted("the nearest tuned shape is {}x{}x{}, in {}",
                                                 entry.m, entry.n, entry.k, table.source)};
    }
  }
  if (decision) return *decision;
  const Decision ruled = by_rule(problem, absences);
  return {ruled.variant, formatted("no such M has been tuned on {}, and {}", arch, ruled.reason)};
}

}  // namespace perclock::internal
