#include "kernels/nvfp4/linear.hpp"

#include "core/format.hpp"
#include "kernels/linear/expansion.hpp"
#include "kernels/nvfp4/arguments.hpp"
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
    problem = check_shapes(x, weights.packed().rows, weights.packed().columns, out, options.bias);
    problem.has_column_scales = !weights.global_scale();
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

void run_native(const nvfp4::Quantized& x, const Product& product, const PreparedWeights& weights,
                const Call& call, std::byte* workspace, Stream stream) {
  auto* const factors = reinterpret_cast<float*>(workspace + call.parts.factors);
  launch_factors(weights.column_scales(), x.global_scale, factors, stream);
  weights.card().natives.at(call.route.decision.variant)(
      {launch_make_native(x, workspace + call.parts.x, stream), weights.native(), factors,
       product.bias, product.y, product.y_type, workspace + call.parts.library},
      stream);
}

void run_portable(const Product& product, const PreparedWeights& weights, const Call& call,
                  std::byte* workspace, Stream stream) {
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
                 expand, weights.card().library.get(), workspace, stream);
  }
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
  std::byte* const workspace = memory.get();

  Product product{{.column_scales = weights.global_scale() ? nullptr : weights.column_scales(),
                   .global_scale = weights.global_scale().value_or(0),
                   .x_type = out.dtype,
                   .tokens = call.problem.m,
                   .x_stride = call.problem.k,
                   .y = out.data,
                   .y_type = out.dtype,
                   .bias = options.bias ? options.bias->data : nullptr},
                  weights.packed()};
  if (const auto* const quantized = std::get_if<nvfp4::Quantized>(&x)) {
    if (is_native(call.route.decision.variant)) {
      run_native(*quantized, product, weights, call, workspace, stream);
      return;
    }
    launch_widen(*quantized, out.dtype, workspace + call.parts.x, stream);
    product.x = workspace + call.parts.x;
    product.x_scale = quantized->global_scale;
  } else {
    const auto& plain = std::get<Array>(x);
    product.x = plain.data;
    product.x_type = plain.dtype;
    product.x_stride = row_stride_of(plain);
  }
  run_portable(product, weights, call, workspace, stream);
}

}  // namespace perclock::internal
