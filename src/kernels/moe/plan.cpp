#include "kernels/moe/plan.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "kernels/fp4/plan.hpp"
#include "kernels/gemm/workspace.hpp"
#include "kernels/lossless/fused.hpp"

namespace perclock::internal::experts {
namespace {

void check_routing(std::int64_t tokens, std::int64_t top_k) {
  if (tokens < 0 || tokens > LinearProblem::largest_extent) {
    throw InputError(formatted("x: it has {} tokens, and may have up to {}", tokens,
                               LinearProblem::largest_extent));
  }
  if (top_k < 1 || top_k > max_experts)
    throw InputError(formatted("ids: top_k is {}, and must be from 1 to {}", top_k, max_experts));
}

// Without sorting, two slots of one expert each read and dequantize its weights.
std::pair<Variant, std::string> choose_variant(const Layout& layout, const Plan& plan,
                                               const Gpu& gpu) {
  if (plan.tokens <= 1) return {Variant::gemv, "one token needs no sorting"};
  constexpr std::size_t bytes_that_repay_a_sort = 80'000'000;
  const auto slots = static_cast<std::size_t>(plan.tokens) * plan.top_k;
  if (std::cmp_less_equal(4 * slots, layout.experts) &&
      slots * layout.expert_bytes() < bytes_that_repay_a_sort)
    return {Variant::gemv, "so few tokens seldom share an expert"};
  if (gpu.wgmma) return {Variant::wgmma, "tokens may share experts"};
  return {Variant::mma, "tokens may share experts, and this GPU has no wgmma"};
}

// A group that is larger than needed costs pipeline stages, and one that is smaller a second pass
// over its expert's weights. Real routing is uneven, so this is several times the mean.
int capacity_for(const Plan& plan, int experts) {
  const int mean = ceil_div(plan.chunk * plan.top_k, experts);
  if (plan.variant == Variant::gemv) return few_mma_tokens;
  if (plan.variant == Variant::mma) return mean <= 4 ? few_mma_tokens : many_mma_tokens;
  if (mean > 56) return many_wgmma_tokens;
  if (plan.chunk <= 16) return 16;
  return plan.chunk <= 32 || mean <= 4 ? 32 : few_wgmma_tokens;
}

int mma_warps_for(const Layout& layout, Projection projection, const Plan& plan) {
  if (layout.is_lossless()) {
    const lossless::Layout one = layout.lossless_matrix(projection);
    return lossless::plan_warps(one.panels() * plan.groups, one.k_tiles(), plan.sms,
                                lossless::resident_warps(one.kind(), plan.capacity / 8));
  }
  const std::int64_t rows = std::int64_t{layout.rows(projection)} * plan.groups;
  return plan_mma({.m = plan.capacity,
                   .n = static_cast<int>(std::min(rows, LinearProblem::largest_extent)),
                   .k = layout.columns(projection)},
                  plan.sms)
      .warps;
}

GemvGrid gemv_grid_for(const Layout& layout, int top_k) {
  constexpr int warps = MmaPlan::max_warps(few_mma_tokens);
  const int slots = ceil_div(top_k, ceil_div(top_k, warps));
  const int k_tiles = ceil_div(layout.intermediate, packed::tile_columns);
  return {slots, ceil_div(k_tiles, ceil_div(k_tiles, warps / slots))};
}

// With few tokens an SM has four warpgroups. Small blocks share out the tiles most evenly, but each
// fetches the group's tokens for itself.
WgmmaPlan wgmma_plan_for(int rows, const Plan& layer, const WgmmaOccupancy& limits) {
  const bool is_many = layer.capacity > few_wgmma_tokens;
  const int panels = is_many ? many_wgmma_panels : ceil_div(layer.capacity, 32);
  const int blocks_per_sm = 4 / panels;
  const int tiles = layer.groups * ceil_div(rows, panels * packed::panel_rows);
  const WgmmaPlan& blank = limits.format.blank;
  WgmmaPlan plan{.tokens = layer.capacity,
                 .panels = panels,
                 .stages = WgmmaPlan::max_stages,
                 .tile_bytes = blank.tile_bytes,
                 .blocks = std::min(blocks_per_sm * limits.sms, tiles),
                 .prefetched_slabs = 8 / blank.boxes,
                 .least_shared_bytes = limits.shared_bytes(blocks_per_sm + 1) + 1024,
                 .boxes = blank.boxes,
                 .scratch_bytes = blank.scratch_bytes};
  while (plan.shared_bytes() > limits.shared_bytes(blocks_per_sm)) --plan.stages;
  return plan;
}

Offsets offsets_for(const Layout& layout, const Plan& plan) {
  const auto bytes_of = [&](int columns) {
    return sizeof(std::uint16_t) * plan.rows * round_up(columns, packed::tile_columns);
  };
  WorkspaceLayout buffers;
  Offsets offsets{.hidden = buffers.reserve(bytes_of(layout.intermediate))};
  if (plan.variant != Variant::gemv || layout.is_lossless())
    offsets.sorted = buffers.reserve(bytes_of(layout.hidden));
  if (plan.variant != Variant::gemv) {
    offsets.rows = buffers.reserve(sizeof(int) * plan.chunk * plan.top_k);
    offsets.groups = buffers.reserve(sizeof(Group) * plan.groups);
    offsets.counters = buffers.reserve(sizeof(GroupCounters));
  }
  offsets.bytes = buffers.bytes;
  return offsets;
}

}  // namespace

std::optional<Variant> parse_variant(std::string_view text) {
  return parse_name_or_auto<Variant>("variant", text);
}

Plan plan_layer(const Layout& layout, std::int64_t tokens, std::int64_t top_k, const Gpu& gpu,
                std::optional<Variant> forced) {
  check_routing(tokens, top_k);
  if (forced == Variant::wgmma && !gpu.wgmma) throw InputError("variant=wgmma: it needs sm_90");
  Plan plan{.sms = gpu.sms, .tokens = static_cast<int>(tokens), .top_k = static_cast<int>(top_k)};
  std::tie(plan.variant, plan.reason) = forced ? std::pair(*forced, std::string("it was asked for"))
                                               : choose_variant(layout, plan, gpu);
  if (tokens == 0) return plan;

  plan.chunk = ceil_div(plan.tokens, ceil_div(plan.tokens, max_slots / plan.top_k));
  const int slots = plan.chunk * plan.top_k;
  const int touched = std::min(slots, layout.experts);
  plan.capacity = capacity_for(plan, layout.experts);
  plan.groups = plan.rows = slots;
  if (plan.variant != Variant::gemv) {
    plan.groups = touched + (slots - touched) / plan.capacity;
    plan.rows =
        (slots + (Rows::swizzle_rows - 1) * touched) / Rows::swizzle_rows * Rows::swizzle_rows;
  }
  plan.gemv = gemv_grid_for(layout, plan.top_k);
  for (const Projection projection : {Projection::gate_up, Projection::down}) {
    const auto index = static_cast<std::size_t>(projection);
    plan.mma_warps.at(index) = mma_warps_for(layout, projection, plan);
    if (plan.variant == Variant::wgmma && gpu.wgmma)
      plan.wgmma.at(index) = wgmma_plan_for(layout.rows(projection), plan, *gpu.wgmma);
  }
  plan.offsets = offsets_for(layout, plan);
  return plan;
}

std::string to_string(const Plan& plan) {
  if (plan.tokens == 0) return "nothing to do";
  std::string text = plan.variant == Variant::gemv
                         ? "a group for each slot"
                         : formatted("groups of up to {} tokens", plan.capacity);
  if (plan.variant == Variant::wgmma) {
    text += formatted(" by {} rows, with {} pipeline stages",
                      plan.wgmma[0].panels * packed::panel_rows, plan.wgmma[0].stages);
  }
  if (plan.chunk < plan.tokens) text += formatted("; {} tokens at a time", plan.chunk);
  return text;
}

}  // namespace perclock::internal::experts
