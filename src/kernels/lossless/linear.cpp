#include "kernels/lossless/linear.hpp"

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/gemm/dequant_gemm.hpp"
#include "kernels/lossless/dispatch.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/gpu.hpp"
#include "kernels/lossless/unpack.hpp"
#include "kernels/lossless/wgmma.hpp"

namespace perclock::internal {
namespace {

static_assert(perclock::lossless::workspace_alignment == workspace_alignment);

using lossless::Variant;

// A call whose shapes have been validated.
struct Call {
  Call(const Array& x, const lossless::Layout& weights, const Array& out,
       const LosslessOptions& options, const lossless::Gpu& gpu, bool has_workspace = true)
      : sms(gpu.sms()) {
    check_tokens(x, weights.columns, 1);
    if (weights.type == DType::bf16 && x.dtype != DType::bf16)
      throw InputError("x: it is f16, and bf16 weights need bf16");
    check_token_count(x.shape[0]);
    m = static_cast<int>(x.shape[0]);
    check_outputs(m, weights.rows, out, options.bias);
    const bool is_aligned = weights.columns % 8 == 0 && row_stride_of(x) % 8 == 0;
    const bool is_small = weights.tiles() <= 8192 && 4 * weights.panels() >= 3 * sms;
    decision = lossless::dispatch({m, weights.is_coded, is_aligned, gpu.wgmma().has_value(),
                                   is_small, weights.has_block_scales},
                                  parse_name_or_auto<Variant>("variant", options.variant));
    if (m == 0) return;
    if (decision.variant == Variant::wgmma)
      wgmma = gpu.plan({m, weights.rows, weights.columns, has_workspace});
    if (wgmma) {
      kernel = lossless::wgmma_format(weights.kind()).kernel(x.dtype, wgmma->tokens);
      buffers.reserve(wgmma->workspace_bytes());
    } else if (decision.variant == Variant::expand) {
      const bool needs_epilogue =
          options.bias || weights.type == DType::e4m3 || x.dtype != out.dtype;
      dequant = plan_dequant_gemm(m, weights.rows, weights.columns, needs_epilogue, buffers);
    }
  }

  int sms;
  int m = 0;
  lossless::Decision decision;
  WorkspaceLayout buffers;
  std::optional<WgmmaPlan> wgmma;
  const void* kernel = nullptr;  // of that plan
  std::optional<DequantPlan> dequant;
};

void run_call(Operands operands, const lossless::Image& weights, const Call& call,
              lossless::Ablation ablation, std::byte* workspace, Stream stream) {
  const lossless::Layout& layout = weights.layout;
  operands.tokens = call.m;
  if (layout.kind() == lossless::Kind::fp8) {
    // A per-tensor weight scale has the same effect as a scale on x.
    (layout.scale_count > 1 ? operands.column_scales : operands.x_scale) =
        reinterpret_cast<const float*>(weights.bytes.get() + layout.scales());
  }
  const GemmParams<lossless::Weights> params{operands, view_of(weights, 0, layout.rows)};
  if (call.wgmma) {
    launch_wgmma(call.kernel, params, *call.wgmma, workspace, stream);
  } else if (call.dequant) {
    const auto dequantize = [&](int first_row, int rows, void* to) {
      lossless::launch_unpack(view_of(weights, first_row, rows), operands.x_type, to, stream);
    };
    run_dequant_gemm({operands, {layout.rows, layout.columns}}, *call.dequant, dequantize,
                     shared_cublas_handle().get(), workspace, stream);
  } else {
    lossless::launch_fused(params, call.sms, ablation, stream);
  }
}

}  // namespace

void check_token_count(std::int64_t m) {
  constexpr std::int64_t most = std::int64_t{1} << 20U;
  if (m < 0 || m > most) throw InputError(formatted("x: M is {}, and may be up to {}", m, most));
}

nvfp4::Choice choose_linear(const Array& x, const PackedWeights& weights, const Array& out,
                            const LosslessOptions& options) {
  const Call call(x, weights.layout(), out, options, weights.limits());
  return {std::string(name_of(call.decision.variant)), call.wgmma ? to_string(*call.wgmma) : "",
          call.decision.reason, call.buffers.bytes};
}

void launch_linear(const Array& x, const PackedWeights& weights, const Array& out,
                   const LosslessOptions& options, Stream stream, lossless::Ablation ablation) {
  const lossless::Gpu& limits = weights.limits();
  Call call(x, weights.layout(), out, options, limits);
  const std::optional<int> gpu = weights.gpu();
  if (!gpu)
    throw InputError("weights: they were packed on the host, and must be packed onto a GPU");
  if (call.m == 0) return;
  // An allocation would cost more than stream-K gains.
  if (call.wgmma && options.workspace_bytes < call.buffers.bytes)
    call = Call(x, weights.layout(), out, options, limits, /*has_workspace=*/false);
  const Target target = target_of(*gpu, stream);
  // The caller's context may not be the one that packed the weights.
  if (call.wgmma) lossless::current_gpu_for(weights.layout().kind());
  Workspace given{options.workspace, options.workspace_bytes};
  check_memory({checked_span("x", x, target)}, out, options.bias, given, target);
  // It may have been sized by x's shape alone.
  if (row_stride_of(x) % 8 != 0 && x.shape[1] % 8 == 0 && given.bytes < call.buffers.bytes)
    given = {};

  const std::shared_ptr<std::byte> workspace = workspace_for(call.buffers, given, "linear", stream);
  run_call({.x = x.data,
            .x_type = x.dtype,
            .x_stride = row_stride_of(x),
            .y = out.data,
            .y_type = out.dtype,
            .bias = options.bias ? options.bias->data : nullptr,
            .dependent_launch = options.dependent_launch},
           weights.image(), call, ablation, workspace.get(), stream);
}

ShapePlan plan_shape(const lossless::Image& weights, const CallShape& shape) {
  const lossless::Layout& layout = weights.layout;
  LosslessOptions options;
  if (shape.has_bias) options.bias = Array{nullptr, shape.type, {layout.rows}};
  const Call call({nullptr, shape.type, {shape.tokens, layout.columns}}, layout,
                  {nullptr, shape.type, {shape.tokens, layout.rows}}, options,
                  lossless::current_gpu_for(layout.kind()));
  return {call.buffers.bytes, [=](const CallAddresses& at, Stream stream) {
            run_call({.x = at.x,
                      .x_type = shape.type,
                      .x_stride = weights.layout.columns,
                      .y = at.y,
                      .y_type = shape.type,
                      .bias = at.bias},
                     lossless::borrowed(weights, at.weights), call, lossless::Ablation::none,
                     at.workspace, stream);
          }};
}

}  // namespace perclock::internal
