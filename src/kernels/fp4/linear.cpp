#include "kernels/fp4/linear.hpp"

#include "base/format.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/gemm/dequant_gemm.hpp"
#include "kernels/gemm/epilogue.hpp"
#include "kernels/nvfp4/quantize.hpp"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal {
namespace {

static_assert(nvfp4::workspace_alignment == workspace_alignment);

// The offset of each buffer in the workspace.
struct WorkspaceOffsets {
  WorkspaceLayout buffers;
  std::size_t x = 0;
  std::size_t alpha_beta = 0;
  std::size_t cublaslt_workspace = 0;
  std::size_t partial_sums = 0;
  DequantPlan dequant;
};

WorkspaceOffsets offsets_for(const LinearProblem& problem, const KernelChoice& kernel) {
  const Variant variant = kernel.decision.variant;
  WorkspaceOffsets offsets;
  if (problem.m == 0) return offsets;
  if (is_native(variant)) {
    offsets.x = offsets.buffers.reserve(native_bytes(problem.m, problem.k));
    offsets.alpha_beta = offsets.buffers.reserve(2 * sizeof(float));
    offsets.cublaslt_workspace = offsets.buffers.reserve(cublaslt_workspace_bytes);
  } else if (problem.is_w4a4()) {
    offsets.x = offsets.buffers.reserve(sizeof(std::uint16_t) * problem.m * problem.k);
  }
  if (const auto* const plan = std::get_if<WgmmaPlan>(&kernel.plan))
    offsets.partial_sums = offsets.buffers.reserve(plan->workspace_bytes());
  if (variant == Variant::expand) {
    const bool needs_epilogue =
        problem.has_bias || problem.has_column_scales || problem.x_type != problem.y_type;
    offsets.dequant =
        plan_dequant_gemm(problem.m, problem.n, problem.k, needs_epilogue, offsets.buffers);
  }
  return offsets;
}

// A call whose shapes have been validated, and the kernel chosen for it.
struct Call {
  Call(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
       const nvfp4::LinearOptions& options, bool has_workspace = true) {
    const packed::Layout& layout = weights.layout();
    problem = check_shapes(x, layout.rows, layout.columns, out, options.bias);
    problem.has_column_scales = layout.has_column_scales;
    problem.keeps_native = weights.keeps_native();
    problem.kind = layout.kind;
    problem.has_workspace = has_workspace;
    const DType mma_type = problem.is_w4a4() ? problem.y_type : problem.x_type;
    problem.has_wide_scales = !(mma_type == DType::f16 ? layout.fits_f16 : layout.fits_bf16);
    LinearProblem planned = problem;
    planned.m = std::max(problem.m, 1);
    kernel = weights.choose_kernel(planned, parse_variant(options.variant));
    offsets = offsets_for(problem, kernel);
  }

  LinearProblem problem;
  KernelChoice kernel;
  WorkspaceOffsets offsets;
};

void run_native(const nvfp4::Quantized& x, const TileParams& params, const packed::Image& weights,
                const DeviceCaps& caps, const Call& call, std::byte* workspace, Stream stream) {
  const packed::Layout& layout = weights.layout;
  auto* const alpha_beta = reinterpret_cast<float*>(workspace + call.offsets.alpha_beta);
  launch_alpha_beta(weights.column_scales(), x.global_scale, 1, alpha_beta, stream);
  caps.native_kernels.at(call.kernel.decision.variant)(
      {launch_make_native(x, workspace + call.offsets.x, stream),
       native_view(layout.rows, layout.columns, weights.bytes + layout.native()), alpha_beta,
       params.bias, params.y, params.y_type, workspace + call.offsets.cublaslt_workspace},
      stream);
}

void run_portable(const TileParams& params, const DeviceCaps& caps, const Call& call,
                  std::byte* workspace, Stream stream) {
  const TileFormat& format = format_of(call.problem.kind);
  if (const auto* const mma = std::get_if<MmaPlan>(&call.kernel.plan)) {
    launch_mma(format, params, *mma, stream);
  } else if (const auto* const wgmma = std::get_if<WgmmaPlan>(&call.kernel.plan)) {
    launch_wgmma(format, params, *wgmma, workspace + call.offsets.partial_sums, stream);
  } else if (call.kernel.decision.variant == Variant::fma) {
    launch_mxfp4_fma(params, stream);
  } else {
    const packed::Weights& all = params.weights;
    const auto dequantize = [&](int row, int rows, void* out) {
      format.launch_dequantize(format.weights(all.tile(row, 0), rows, all.columns), params.x_type,
                               out, stream);
    };
    run_dequant_gemm({params, {all.rows, all.columns, all.divisor()}}, call.offsets.dequant,
                     dequantize, caps.cublaslt_handle.get(), workspace, stream);
  }
}

// `quantized` is x, if x is NVFP4; `operands.x` is then unset. A code times its scale is exact in
// BF16 and FP16, so variants that dequantize x multiply the same numbers as FP4 tensor cores.
void run_call(const Operands& operands, const nvfp4::Quantized* quantized,
              const packed::Image& weights, const DeviceCaps& caps, const Call& call,
              std::byte* workspace, Stream stream) {
  TileParams params{operands, weights.tiles()};
  params.column_scales = weights.global_scale ? nullptr : weights.column_scales();
  params.global_scale = weights.global_scale.value_or(0);
  params.tokens = call.problem.m;
  params.y_type = call.problem.y_type;
  params.x_type = call.problem.x_type;
  if (quantized != nullptr) {
    if (is_native(call.kernel.decision.variant)) {
      run_native(*quantized, params, weights, caps, call, workspace, stream);
      return;
    }
    launch_dequantize_activations(*quantized, params.y_type, workspace + call.offsets.x, stream);
    params.x = workspace + call.offsets.x;
    params.x_type = params.y_type;
    params.x_stride = call.problem.k;
    params.x_scale = quantized->global_scale;
  }
  run_portable(params, caps, call, workspace, stream);
}

}  // namespace

nvfp4::Choice choose_linear(const nvfp4::Activations& x, const PreparedWeights& weights,
                            const Array& out, const nvfp4::LinearOptions& options) {
  const Call call(x, weights, out, options);
  nvfp4::Choice choice{.variant = std::string(name_of(call.kernel.decision.variant)),
                       .reason = call.kernel.decision.reason,
                       .workspace_bytes = call.offsets.buffers.bytes};
  if (const auto* const plan = std::get_if<MmaPlan>(&call.kernel.plan))
    choice.plan = to_string(*plan);
  if (const auto* const plan = std::get_if<WgmmaPlan>(&call.kernel.plan))
    choice.plan = to_string(*plan);
  return choice;
}

void launch_linear(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
                   const nvfp4::LinearOptions& options, Stream stream) {
  Call call(x, weights, out, options);
  if (call.problem.m == 0) return;
  // An allocation would cost more than stream-K gains, but W4A4 makes one anyway.
  if (is_wgmma(call.kernel.decision.variant) && !call.problem.is_w4a4() &&
      options.workspace_bytes < call.offsets.buffers.bytes)
    call = Call(x, weights, out, options, /*has_workspace=*/false);
  const Target target = target_of(weights.caps().device, stream);
  const Workspace given{options.workspace, options.workspace_bytes};
  check_memory(checked_spans(x, target), out, options.bias, given, target);
  const std::shared_ptr<std::byte> memory =
      workspace_for(call.offsets.buffers, given,
                    formatted("the variant {}", name_of(call.kernel.decision.variant)), stream);

  Operands operands{.y = out.data,
                    .bias = options.bias ? options.bias->data : nullptr,
                    .dependent_launch = options.dependent_launch};
  if (const auto* const plain = std::get_if<Array>(&x)) {
    operands.x = plain->data;
    operands.x_stride = row_stride_of(*plain);
  }
  run_call(operands, std::get_if<nvfp4::Quantized>(&x), weights.image(), weights.caps(), call,
           memory.get(), stream);
}

ShapePlan plan_shape(const packed::Layout& weights, const CallShape& shape, bool quantizes_x) {
  const std::int64_t m = shape.tokens;
  const std::int64_t k = weights.columns;
  nvfp4::Activations x = Array{nullptr, shape.type, {m, k}};
  if (quantizes_x) x = nvfp4::Quantized{m, k};
  nvfp4::LinearOptions options;
  if (shape.has_bias) options.bias = Array{nullptr, shape.type, {weights.rows}};
  const std::shared_ptr<const DeviceCaps> caps = current_device_caps(weights.has_native);
  const Call call(x, PreparedWeights(caps, {weights}, tuning_tables()),
                  {nullptr, shape.type, {m, weights.rows}}, options);
  if (!quantizes_x) {
    return {call.offsets.buffers.bytes, [=](const CallAddresses& at, Stream stream) {
              run_call({.x = at.x, .x_stride = k, .y = at.y, .bias = at.bias}, nullptr,
                       {weights, at.weights}, *caps, call, at.workspace, stream);
            }};
  }

  WorkspaceLayout buffers = call.offsets.buffers;
  const std::size_t codes = buffers.reserve(m * k / 2);
  const std::size_t scales = buffers.reserve(m * k / nvfp4_block);
  const std::size_t global_scale = buffers.reserve(sizeof(float));
  return {buffers.bytes, [=](const CallAddresses& at, Stream stream) {
            auto* const bytes = reinterpret_cast<std::uint8_t*>(at.workspace);
            const nvfp4::Quantized quantized{m, k, bytes + codes, bytes + scales,
                                             reinterpret_cast<float*>(bytes + global_scale)};
            launch_nvfp4_quantize({at.x, shape.type, m, k, k}, quantized, {}, stream);
            run_call({.y = at.y, .bias = at.bias}, &quantized, {weights, at.weights}, *caps, call,
                     at.workspace, stream);
          }};
}

}  // namespace perclock::internal
