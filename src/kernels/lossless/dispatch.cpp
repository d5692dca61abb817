#include "kernels/lossless/dispatch.hpp"

#include "base/format.hpp"
#include "kernels/lossless/fused.hpp"
#include "perclock/error.hpp"

namespace perclock::internal::lossless {
namespace {

// Null if the variant can run the problem.
const char* why_unsupported(Variant variant, const Problem& problem) {
  if (variant == Variant::expand)
    return problem.has_block_scales ? "it would round weights under block scales" : nullptr;
  if (variant == Variant::mma && (problem.m <= few_tokens || problem.has_block_scales))
    return nullptr;
  if (variant == Variant::wgmma && !problem.has_wgmma) return "it needs sm_90";
  if (!problem.is_coded) return "the weights are not compressed";
  if (!problem.is_aligned) return "K or the stride of x is not a multiple of 8";
  return nullptr;
}

}  // namespace

Decision dispatch(const Problem& problem, std::optional<Variant> forced) {
  using enum Variant;
  if (forced) {
    if (const char* const why = why_unsupported(*forced, problem))
      throw InputError(
          formatted("variant={} cannot run M={}: {}", name_of(*forced), problem.m, why));
    return {*forced, "it was asked for"};
  }
  if (problem.m <= few_tokens) return {mma, "up to 16 tokens, DRAM bounds the product"};
  if (problem.has_block_scales) {
    if (const char* const why = why_unsupported(wgmma, problem)) return {mma, why};
    if (problem.m > 1024) return {wgmma, "expanding would round weights under block scales"};
  }
  if (const char* const why = why_unsupported(mma, problem)) return {expand, why};
  if (problem.has_wgmma) {
    if (problem.m <= 32 && problem.is_small)
      return {mma, "on so few weights, wgmma's start costs more than it gains"};
    if (problem.m <= 1024) return {wgmma, "up to 1024 tokens, decoding in the main loop is faster"};
    return {expand, "beyond 1024 tokens, it is faster to decode each weight only once"};
  }
  if (problem.m <= 96) return {mma, "up to 96 tokens, decoding in the main loop is faster"};
  return {expand, "beyond 96 tokens and without wgmma, it is faster to decode only once"};
}

}  // namespace perclock::internal::lossless
