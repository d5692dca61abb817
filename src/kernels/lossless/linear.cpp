#include "kernels/lossless/linear.hpp"

#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/gemm/dequant_gemm.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal {
namespace {

static_assert(perclock::lossless::workspace_alignment == workspace_alignment);

// A call whose shapes have been validated.
struct Call {
  Call(const Array& x, const lossless::Layout& weights, const Array& out,
       const LosslessOptions& options) {
    check_tokens(x, weights.columns, 1);
    if (weights.type == DType::bf16 && x.dtype != DType::bf16)
      throw InputError("x: it is f16, and bf16 weights need bf16");
    check_token_count(x.shape[0]);
    m = static_cast<int>(x.shape[0]);
    check_outputs(m, weights.rows, out, options.bias);
    if (m <= lossless::max_fused_tokens) return;
    const bool needs_epilogue = options.bias || weights.type == DType::e4m3 || x.dtype != out.dtype;
    dequant = plan_dequant_gemm(m, weights.rows, weights.columns, needs_epilogue, buffers);
  }

  int m = 0;
  WorkspaceLayout buffers;
  std::optional<DequantPlan> dequant;
};

void run_call(Operands operands, const lossless::Image& weights, const Call& call, int sms,
              lossless::Ablation ablation, std::byte* workspace, Stream stream) {
  const lossless::Layout& layout = weights.layout;
  operands.tokens = call.m;
  if (layout.scale_count > 0) {
    // A per-tensor weight scale has the same effect as a scale on x.
    (layout.scale_count > 1 ? operands.column_scales : operands.x_scale) =
        reinterpret_cast<const float*>(weights.bytes.get() + layout.scales());
  }
  if (!call.dequant) {
    lossless::launch_fused({operands, view_of(weights, 0, layout.rows)}, sms, ablation, stream);
    return;
  }
  const auto dequantize = [&](int first_row, int rows, void* to) {
    lossless::launch_unpack(view_of(weights, first_row, rows), operands.x_type, to, stream);
  };
  run_dequant_gemm({operands, {layout.rows, layout.columns}}, *call.dequant, dequantize,
                   shared_cublas_handle().get(), workspace, stream);
}

}  // namespace

void check_token_count(std::int64_t m) {
  constexpr std::int64_t most = std::int64_t{1} << 20U;
  if (m < 0 || m > most) throw InputError(formatted("x: M is {}, and may be up to {}", m, most));
}

std::size_t workspace_bytes(const Array& x, const PackedWeights& weights, const Array& out,
                            const LosslessOptions& options) {
  return Call(x, weights.layout(), out, options).buffers.bytes;
}

void launch_linear(const Array& x, const PackedWeights& weights, const Array& out,
                   const LosslessOptions& options, Stream stream, lossless::Ablation ablation) {
  const lossless::Layout& layout = weights.layout();
  const Call call(x, layout, out, options);
  const std::optional<int> gpu = weights.gpu();
  if (!gpu)
    throw InputError("weights: they were packed on the host, and must be packed onto a GPU");
  if (call.m == 0) return;
  const Target target = target_of(*gpu, stream);
  const Workspace given{options.workspace, options.workspace_bytes};
  check_memory({checked_span("x", x, target)}, out, options.bias, given, target);

  const std::shared_ptr<std::byte> workspace = workspace_for(call.buffers, given, "linear", stream);
  run_call({.x = x.data,
            .x_type = x.dtype,
            .x_stride = row_stride_of(x),
            .y = out.data,
            .y_type = out.dtype,
            .bias = options.bias ? options.bias->data : nullptr},
           weights.image(), call, weights.sms(), ablation, workspace.get(), stream);
}

ShapePlan plan_shape(const lossless::Image& weights, const CallShape& shape) {
  const lossless::Layout& layout = weights.layout;
  LosslessOptions options;
  if (shape.has_bias) options.bias = Array{nullptr, shape.type, {layout.rows}};
  const Call call({nullptr, shape.type, {shape.tokens, layout.columns}}, layout,
                  {nullptr, shape.type, {shape.tokens, layout.rows}}, options);
  ready_lossless_gpu();
  const int sms = limits_of(current_device()).sms;
  return {call.buffers.bytes, [=](const CallAddresses& at, Stream stream) {
            run_call({.x = at.x,
                      .x_type = shape.type,
                      .x_stride = weights.layout.columns,
                      .y = at.y,
                      .y_type = shape.type,
                      .bias = at.bias},
                     lossless::borrowed(weights, at.weights), call, sms, lossless::Ablation::none,
                     at.workspace, stream);
          }};
}

}  // namespace perclock::internal
