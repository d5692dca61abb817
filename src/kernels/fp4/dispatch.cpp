#include "kernels/fp4/dispatch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/format.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {
namespace {

// The smallest tile along M. Below it, M hardly matters.
constexpr int min_m_tile = 8;

constexpr const char* wide_scales = "the scales of a row lie too far apart for the type of x";

// A weighted distance in log2. M matters most for which variant is fastest.
double distance(const TunedShape& entry, const LinearProblem& problem) {
  const auto apart = [](double a, double b) { return std::abs(std::log2(a / b)); };
  return (problem.m <= min_m_tile ? 0.25 : 4) * apart(entry.m, problem.m) +
         apart(entry.n, problem.n) + apart(entry.k, problem.k);
}

// Tiles along M are powers of two. An entry with another tile predicts worse than the heuristic.
bool has_same_m_tile(const TunedShape& entry, const LinearProblem& problem) {
  const auto tile = [](int m) {
    return std::bit_ceil(static_cast<unsigned>(std::max(m, min_m_tile)));
  };
  return tile(entry.m) == tile(problem.m);
}

Decision by_heuristic(const LinearProblem& problem, const UnavailableVariants& unavailable) {
  const auto can_run = [&](Variant variant) {
    return !why_unsupported(variant, problem, unavailable);
  };
  if (problem.m <= min_m_tile) return {Variant::mma, "M of 8 or less is DRAM-bound"};
  for (const Variant variant : {Variant::cublaslt, Variant::sm120_pingpong,
                                Variant::sm120_cooperative, Variant::sm120_wide}) {
    if (can_run(variant)) return {variant, "the GPU has FP4 tensor cores"};
  }
  const bool has_wgmma = can_run(Variant::wgmma);
  if (problem.m > (has_wgmma ? 8192 : 64) && can_run(Variant::expand))
    return {Variant::expand, "at large M it is faster to dequantize once and call cuBLASLt"};
  return has_wgmma ? Decision{Variant::wgmma, "the GPU has wgmma"}
                   : Decision{Variant::mma, "no other variant applies"};
}

}  // namespace

std::optional<std::string> why_unsupported(Variant variant, const LinearProblem& problem,
                                           const UnavailableVariants& unavailable) {
  if (unavailable.contains(variant)) return unavailable.at(variant);
  if (variant == Variant::fma)
    return problem.kind == Fp4Kind::mxfp4 ? std::nullopt : std::optional("it takes only MXFP4");
  if (problem.has_wide_scales) return wide_scales;
  if (!is_native(variant)) return std::nullopt;
  if (problem.kind != Fp4Kind::nvfp4) return "it takes only NVFP4";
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

Decision dispatch(const LinearProblem& problem, const std::string& arch,
                  const UnavailableVariants& unavailable, std::span<const TuningTable> tables) {
  if (problem.has_wide_scales) return {Variant::fma, wide_scales};
  // Without FP4 tensor cores, NVFP4 activations are dequantized first, so W4A4 runs as W4A16.
  const bool activation_type_matters =
      !unavailable.contains(Variant::cublaslt) || !unavailable.contains(Variant::sm120_pingpong);
  std::optional<Decision> decision;
  double best_distance = std::numeric_limits<double>::infinity();
  for (const TuningTable& table : tables) {
    for (const TunedShape& entry : table.entries) {
      if (entry.arch != arch || (activation_type_matters && entry.is_w4a4 != problem.is_w4a4()) ||
          !has_same_m_tile(entry, problem) || why_unsupported(entry.variant, problem, unavailable))
        continue;
      const double entry_distance = distance(entry, problem);
      if (entry_distance >= best_distance) continue;
      best_distance = entry_distance;
      // The best rows per block depend on wave quantization, so they do not carry over.
      const Variant variant =
          entry_distance > 0 && is_wgmma(entry.variant) ? Variant::wgmma : entry.variant;
      decision = {variant, entry_distance == 0
                               ? formatted("{} has this shape", table.source)
                               : formatted("the nearest tuned shape is {}x{}x{}, in {}", entry.m,
                                           entry.n, entry.k, table.source)};
    }
  }
  if (decision) return *decision;
  const Decision heuristic = by_heuristic(problem, unavailable);
  return {heuristic.variant,
          formatted("no such M has been tuned on {}, and {}", arch, heuristic.reason)};
}

}  // namespace perclock::internal
