#include "kernels/nvfp4/linear.hpp"

#include "base/format.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/gemm/expansion.hpp"
#include "kernels/gemm/finish.hpp"
#include "kernels/nvfp4/arguments.hpp"
#include "kernels/nvfp4/card.hpp"
#include "kernels/nvfp4/quantize.hpp"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal {
namespace {

static_assert(nvfp4::workspace_alignment == workspace_alignment);

// Where each part of a workspace starts.
struct Parts {
  Room room;
  std::size_t x = 0;
  std::size_t factors = 0;
  std::size_t library = 0;
  Expansion expansion;
};

Parts parts_for(const LinearProblem& problem, Variant variant) {
  Parts parts;
  if (problem.m == 0) return parts;
  if (is_native(variant)) {
    parts.x = parts.room.take(native_bytes(problem.m, problem.k));
    parts.factors = parts.room.take(2 * sizeof(float));
    parts.library = parts.room.take(library_workspace_bytes);
  } else if (problem.is_w4a4()) {
    parts.x = parts.room.take(sizeof(std::uint16_t) * problem.m * problem.k);
  }
  if (variant == Variant::expand) {
    const bool needs_finish =
        problem.has_bias || problem.has_column_scales || problem.x_type != problem.y_type;
    parts.expansion = plan_expansion(problem.m, problem.n, problem.k, needs_finish, parts.room);
  }
  return parts;
}

// A call whose shapes are sound, and the way that it takes.
struct Call {
  Call(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
       const nvfp4::LinearOptions& options) {
    const packed::Layout& layout = weights.layout();
    problem = check_shapes(x, layout.rows, layout.columns, out, options.bias);
    problem.has_column_scales = layout.has_column_scales;
    problem.keeps_native = weights.keeps_native();
    LinearProblem planned = problem;
    planned.m = std::max(problem.m, 1);
    route = weights.route(planned, parse_variant(options.variant));
    parts = parts_for(problem, route.decision.variant);
  }

  LinearProblem problem;
  Route route;
  Parts parts;
};

void run_native(const nvfp4::Quantized& x, const Product& product, const packed::Image& weights,
                const Card& card, const Call& call, std::byte* workspace, Stream stream) {
  const packed::Layout& layout = weights.layout;
  auto* const factors = reinterpret_cast<float*>(workspace + call.parts.factors);
  launch_factors(weights.column_scales(), x.global_scale, 1, factors, stream);
  card.natives.at(call.route.decision.variant)(
      {launch_make_native(x, workspace + call.parts.x, stream),
       native_view(layout.rows, layout.columns, weights.bytes + layout.native()), factors,
       product.bias, product.y, product.y_type, workspace + call.parts.library},
      stream);
}

void run_portable(const Product& product, const Card& card, const Call& call, std::byte* workspace,
                  Stream stream) {
  if (const auto* const mma = std::get_if<MmaPlan>(&call.route.plan)) {
    launch_mma(product, *mma, stream);
  } else if (const auto* const wgmma = std::get_if<WgmmaPlan>(&call.route.plan)) {
    launch_wgmma(product, *wgmma, stream);
  } else {
    const packed::Weights& all = product.weights;
    const auto expand = [&](int row, int rows, void* out) {
      launch_expand({all.tile(row, 0), rows, all.columns}, product.x_type, out, stream);
    };
    run_expanded({product, {all.rows, all.columns, packed::unpacked_divisor}}, call.parts.expansion,
                 expand, card.library.get(), workspace, stream);
  }
}

// `quantized` is x, if that is NVFP4; `operands` then lacks it.
void run_call(const Operands& operands, const nvfp4::Quantized* quantized,
              const packed::Image& weights, const Card& card, const Call& call,
              std::byte* workspace, Stream stream) {
  Product product{operands, weights.tiles()};
  product.column_scales = weights.global_scale ? nullptr : weights.column_scales();
  product.global_scale = weights.global_scale.value_or(0);
  product.tokens = call.problem.m;
  product.y_type = call.problem.y_type;
  product.x_type = call.problem.x_type;
  if (quantized != nullptr) {
    if (is_native(call.route.decision.variant)) {
      run_native(*quantized, product, weights, card, call, workspace, stream);
      return;
    }
    launch_widen(*quantized, product.y_type, workspace + call.parts.x, stream);
    product.x = workspace + call.parts.x;
    product.x_type = product.y_type;
    product.x_stride = call.problem.k;
    product.x_scale = quantized->global_scale;
  }
  run_portable(product, card, call, workspace, stream);
}

}  // namespace

nvfp4::Choice choose_linear(const nvfp4::Activations& x, const PreparedWeights& weights,
                            const Array& out, const nvfp4::LinearOptions& options) {
  const Call call(x, weights, out, options);
  nvfp4::Choice choice{.variant = std::string(name_of(call.route.decision.variant)),
                       .reason = call.route.decision.reason,
                       .workspace_bytes = call.parts.room.bytes};
  if (const auto* const plan = std::get_if<MmaPlan>(&call.route.plan))
    choice.plan = to_string(*plan);
  if (const auto* const plan = std::get_if<WgmmaPlan>(&call.route.plan))
    choice.plan = to_string(*plan);
  return choice;
}

void launch_linear(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
                   const nvfp4::LinearOptions& options, Stream stream) {
  const Call call(x, weights, out, options);
  if (call.problem.m == 0) return;
  const Target target = target_of(weights.card().device, stream);
  const Workspace given{options.workspace, options.workspace_bytes};
  check_memory(checked_spans(x, target), out, options.bias, given, target);
  const std::shared_ptr<std::byte> memory =
      workspace_for(call.parts.room, given,
                    formatted("the variant {}", name_of(call.route.decision.variant)), stream);

  Operands operands{.y = out.data, .bias = options.bias ? options.bias->data : nullptr};
  if (const auto* const plain = std::get_if<Array>(&x)) {
    operands.x = plain->data;
    operands.x_stride = row_stride_of(*plain);
  }
  run_call(operands, std::get_if<nvfp4::Quantized>(&x), weights.image(), weights.card(), call,
           memory.get(), stream);
}

ShapePlan plan_shape(const packed::Layout& weights, const CallShape& shape, bool quantizes_x) {
  const std::int64_t m = shape.tokens;
  const std::int64_t k = weights.columns;
  nvfp4::Activations x = Array{nullptr, shape.type, {m, k}};
  if (quantizes_x) x = nvfp4::Quantized{m, k};
  nvfp4::LinearOptions options;
  if (shape.has_bias) options.bias = Array{nullptr, shape.type, {weights.rows}};
  const std::shared_ptr<const Card> card = current_card(weights.has_native);
  const Call call(x, PreparedWeights(card, {weights}, tuning_tables()),
                  {nullptr, shape.type, {m, weights.rows}}, options);
  if (!quantizes_x) {
    return {call.parts.room.bytes, [=](const CallAddresses& at, Stream stream) {
              run_call({.x = at.x, .x_stride = k, .y = at.y, .bias = at.bias}, nullptr,
                       {weights, at.weights}, *card, call, at.workspace, stream);
            }};
  }

  Room room = call.parts.room;
  const std::size_t codes = room.take(m * k / 2);
  const std::size_t scales = room.take(m * k / nvfp4_block);
  const std::size_t global_scale = room.take(sizeof(float));
  return {room.bytes, [=](const CallAddresses& at, Stream stream) {
            auto* const bytes = reinterpret_cast<std::uint8_t*>(at.workspace);
            const nvfp4::Quantized quantized{m, k, bytes + codes, bytes + scales,
                                             reinterpret_cast<float*>(bytes + global_scale)};
            launch_nvfp4_quantize({at.x, shape.type, m, k, k}, quantized, {}, stream);
            run_call({.y = at.y, .bias = at.bias}, &quantized, {weights, at.weights}, *card, call,
                     at.workspace, stream);
          }};
}

}  // namespace perclock::internal
