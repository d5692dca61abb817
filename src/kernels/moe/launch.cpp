#include "kernels/moe/launch.hpp"

#include "base/cuda/context.hpp"
#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/lossless/gpu.hpp"
#include "kernels/moe/permute.hpp"

namespace perclock::internal::experts {
namespace {

// Some of a call's tokens.
struct Chunk {
  Routing routing;
  Rows x;
  Rows y;
};

Chunk chunk_of(const Layout& layout, const Plan& plan, const Call& call, int first) {
  const std::size_t slot = std::size_t{1} * first * plan.top_k;
  const std::int64_t hidden = layout.hidden;
  return {
      {call.ids + slot * bytes_of(call.types.ids),
       call.weights + slot * bytes_of(call.types.weights), call.types.ids, call.types.weights,
       std::min(plan.chunk, plan.tokens - first), plan.top_k, layout.experts},
      {static_cast<std::uint16_t*>(call.x) + first * call.x_stride, call.x_stride, layout.hidden},
      {static_cast<std::uint16_t*>(call.y) + first * hidden, hidden, layout.hidden}};
}

template <class Weights>
void launch_chunk(const Layer& layer, const std::array<Stack<Weights>, 2>& stacks, const Plan& plan,
                  const Call& call, const Chunk& chunk, Stream stream) {
  const Layout& layout = layer.layout;
  const KernelTypes types{layout.format, call.types.x};
  auto* const workspace = static_cast<std::byte*>(call.workspace.data);
  const bool is_wgmma = plan.variant == Variant::wgmma;
  const auto rows_at = [&](std::size_t offset, int columns, bool is_swizzled) {
    return Rows{reinterpret_cast<std::uint16_t*>(workspace + offset),
                is_swizzled ? plan.rows * Rows::box_columns : columns, columns, is_swizzled};
  };
  const Rows hidden = rows_at(plan.offsets.hidden, layout.intermediate, is_wgmma);
  std::array gemms{
      GroupedGemm<Weights>{stacks[0], chunk.x, hidden,
                           /*activates=*/true, layer.activation},
      GroupedGemm<Weights>{stacks[1], hidden,
                           rows_at(plan.offsets.sorted, layout.hidden, /*is_swizzled=*/false)}};
  auto& [gate_up, down] = gemms;
  if (plan.variant == Variant::gemv) {
    const int slots = chunk.routing.tokens * plan.top_k;
    launch_grouped_mma(types, gate_up, chunk.routing, {plan.capacity, slots, plan.mma_warps[0]},
                       stream);
    // With a lossless panel's 32 rows, blocks that took all of a token's slots would be too few.
    if constexpr (Stack<Weights>::is_lossless) {
      launch_grouped_mma(types, down, chunk.routing, {plan.capacity, slots, plan.mma_warps[1]},
                         stream);
      launch_combine({chunk.routing, nullptr, down.out, chunk.y, call.types.x}, stream);
    } else {
      down.out = chunk.y;
      launch_down_gemv(types, down, chunk.routing, plan.gemv, stream);
    }
    return;
  }

  auto* const rows = reinterpret_cast<int*>(workspace + plan.offsets.rows);
  auto* const groups = reinterpret_cast<Group*>(workspace + plan.offsets.groups);
  auto* const counters = reinterpret_cast<GroupCounters*>(workspace + plan.offsets.counters);
  gate_up.in = rows_at(plan.offsets.sorted, layout.hidden, is_wgmma);
  launch_sort({chunk.routing, chunk.x, gate_up.in, hidden, plan.capacity, rows, groups, counters},
              plan.sms, stream);
  for (std::size_t i = 0; i < gemms.size(); ++i) {
    GroupedGemm<Weights>& gemm = gemms.at(i);
    gemm.groups = groups;
    gemm.counters = counters;
    if (is_wgmma) {
      launch_grouped_wgmma(types, gemm, plan.wgmma.at(i), stream);
    } else {
      launch_grouped_mma(types, gemm, chunk.routing,
                         {plan.capacity, plan.groups, plan.mma_warps.at(i)}, stream);
    }
  }
  launch_combine({chunk.routing, rows, down.out, chunk.y, call.types.x}, stream);
}

void check_type(std::string_view what, DType type, std::initializer_list<DType> allowed) {
  if (std::ranges::count(allowed, type) > 0) return;
  std::vector<std::string> all;
  for (const DType each : allowed) all.emplace_back(name_of(each));
  throw InputError(
      formatted("{}: expected {}, and it is {}", what, joined(all, " or "), name_of(type)));
}

}  // namespace

Gpu current_gpu_for(const Format& format) {
  if (const auto* const kind = std::get_if<lossless::Kind>(&format)) {
    const lossless::Gpu& gpu = lossless::current_gpu_for(*kind);
    if (const auto& limits = gpu.wgmma()) {
      once_per_context([&] {
        load_lossless_wgmma(limits->shared_bytes(1));
        return true;
      });
    }
    return {gpu.sms(), gpu.wgmma()};
  }
  const auto kind = std::get<Fp4Kind>(format);
  const std::shared_ptr<const DeviceCaps> caps = current_device_caps(false);
  if (!caps->wgmma.contains(kind)) return {caps->sms};
  const WgmmaOccupancy& limits = caps->wgmma.at(kind);
  once_per_context([&] {
    load_fp4_wgmma(limits.shared_bytes(1));
    return true;
  });
  return {caps->sms, limits};
}

void check_types(const Layout& layout, const CallTypes& types) {
  check_type("x", types.x, {DType::bf16, DType::f16});
  check_type("ids", types.ids, {DType::int32, DType::int64});
  check_type("weights", types.weights, {DType::bf16, DType::f16, DType::f32});
  if (types.x == DType::f16 ? layout.fits_f16 : layout.fits_bf16) return;
  if (layout.is_lossless()) throw InputError("x: it is f16, and bf16 experts need bf16");
  throw InputError(formatted("x: the scales of a row of these experts lie too far apart for {}{}",
                             name_of(types.x), layout.fits_bf16 ? "; use bf16" : ""));
}

void check_memory(const Layout& layout, const Plan& plan, const Call& call, const Target& target) {
  const auto routing_span = [&](const char* what, const void* data, DType type) {
    internal::check_memory(what, data, bytes_of(type), target);
    return Span{what, data, bytes_of(type) * plan.tokens * plan.top_k};
  };
  const Array x{call.x, call.types.x, {plan.tokens, layout.hidden}, {call.x_stride, 1}};
  check_tokens(x, layout.hidden, 8);
  internal::check_memory(
      {checked_span("x", x, target), routing_span("ids", call.ids, call.types.ids),
       routing_span("weights", call.weights, call.types.weights)},
      {call.y, x.dtype, x.shape}, std::nullopt, call.workspace, target);
}

void launch_layer(const Layer& layer, const Plan& plan, const Call& call, Stream stream) {
  const Layout& layout = layer.layout;
  const auto launch = [&](auto stack_of) {
    const std::array stacks{(layout.*stack_of)(layer.image, Projection::gate_up),
                            (layout.*stack_of)(layer.image, Projection::down)};
    for (int first = 0; first < plan.tokens; first += plan.chunk)
      launch_chunk(layer, stacks, plan, call, chunk_of(layout, plan, call, first), stream);
  };
  if (layout.is_lossless()) {
    launch(&Layout::lossless_stack);
  } else {
    launch(&Layout::fp4_stack);
  }
}

}  // namespace perclock::internal::experts
