#include "kernels/lossless/linear.hpp"

#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/gemm/expansion.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal {
namespace {

static_assert(perclock::lossless::workspace_alignment == workspace_alignment);

// A call whose shapes are sound.
struct Call {
  Call(const Array& x, const lossless::Layout& weights, const Array& out,
       const LosslessOptions& options) {
    check_tokens(x, weights.columns, 1);
    if (weights.type == DType::bf16 && x.dtype != DType::bf16)
      throw InputError("x: it is f16, and bf16 weights need bf16");
    check_token_count(x.shape[0]);
    m = static_cast<int>(x.shape[0]);
    check_outputs(m, weights.rows, out, options.bias);
    if (m <= lossless::most_fused_tokens) return;
    const bool needs_finish = options.bias || weights.type == DType::e4m3 || x.dtype != out.dtype;
    expansion = plan_expansion(m, weights.rows, weights.columns, needs_finish, room);
  }

  int m = 0;
  Room room;
  std::optional<Expansion> expansion;
};

void run_call(Operands operands, const lossless::Image& weights, const Call& call, int sms,
              lossless::Knockout without, std::byte* workspace, Stream stream) {
  const lossless::Layout& layout = weights.layout;
  operands.tokens = call.m;
  if (layout.scale_count > 0) {
    // One scale for all the weights does what one for all of x would.
    (layout.scale_count > 1 ? operands.column_scales : operands.x_scale) =
        reinterpret_cast<const float*>(weights.bytes.get() + layout.scales());
  }
  if (!call.expansion) {
    lossless::launch_fused({operands, view_of(weights, 0, layout.rows)}, sms, without, stream);
    return;
  }
  const auto expand = [&](int first_row, int rows, void* to) {
    lossless::launch_unpack(view_of(weights, first_row, rows), operands.x_type, to, stream);
  };
  run_expanded({operands, {layout.rows, layout.columns}}, *call.expansion, expand,
               shared_cublas_handle().get(), workspace, stream);
}

}  // namespace

void check_token_count(std::int64_t m) {
  constexpr std::int64_t most = std::int64_t{1} << 20U;
  if (m < 0 || m > most) throw InputError(formatted("x: M is {}, and may be up to {}", m, most));
}

std::size_t workspace_bytes(const Array& x, const PackedWeights& weights, const Array& out,
                            const LosslessOptions& options) {
  return Call(x, weights.layout(), out, options).room.bytes;
}

void launch_linear(const Array& x, const PackedWeights& weights, const Array& out,
                   const LosslessOptions& options, Stream stream, lossless::Knockout without) {
  const lossless::Layout& layout = weights.layout();
  const Call call(x, layout, out, options);
  const std::optional<int> gpu = weights.gpu();
  if (!gpu)
    throw InputError("weights: they were packed on the host, and must be packed onto a GPU");
  if (call.m == 0) return;
  const Target target = target_of(*gpu, stream);
  const Workspace given{options.workspace, options.workspace_bytes};
  check_memory({checked_span("x", x, target)}, out, options.bias, given, target);

  const std::shared_ptr<std::byte> workspace = workspace_for(call.room, given, "linear", stream);
  run_call({.x = x.data,
            .x_type = x.dtype,
            .x_stride = row_stride_of(x),
            .y = out.data,
            .y_type = out.dtype,
            .bias = options.bias ? options.bias->data : nullptr},
           weights.image(), call, weights.sms(), without, workspace.get(), stream);
}

ShapePlan plan_shape(const lossless::Image& weights, const CallShape& shape) {
  const lossless::Layout& layout = weights.layout;
  LosslessOptions options;
  if (shape.has_bias) options.bias = Array{nullptr, shape.type, {layout.rows}};
  const Call call({nullptr, shape.type, {shape.tokens, layout.columns}}, layout,
                  {nullptr, shape.type, {shape.tokens, layout.rows}}, options);
  ready_lossless_gpu();
  const int sms = limits_of(current_device()).sms;
  return {call.room.bytes, [=](const CallAddresses& at, Stream stream) {
            run_call({.x = at.x,
                      .x_type = shape.type,
                      .x_stride = weights.layout.columns,
                      .y = at.y,
                      .y_type = shape.type,
                      .bias = at.bias},
                     lossless::borrowed(weights, at.weights), call, sms, lossless::Knockout::none,
                     at.workspace, stream);
          }};
}

}  // namespace perclock::internal
