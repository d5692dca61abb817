#include "kernels/lossless/linear.hpp"

#include "core/format.hpp"
#include "kernels/linear/arguments.hpp"
#include "kernels/linear/expansion.hpp"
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

  const Operands operands{.column_scales = weights.row_scales(),
                          .global_scale = weights.image().first_scale,
                          .x = x.data,
                          .x_type = x.dtype,
                          .tokens = call.m,
                          .x_stride = row_stride_of(x),
                          .y = out.data,
                          .y_type = out.dtype,
                          .bias = options.bias ? options.bias->data : nullptr};
  if (!call.expansion) {
    lossless::launch_fused({operands, view_of(weights.image(), 0, layout.rows)}, weights.sms(),
                           without, stream);
    return;
  }
  const auto expand = [&](int first_row, int rows, void* to) {
    lossless::launch_unpack(view_of(weights.image(), first_row, rows), x.dtype, to, stream);
  };
  const std::shared_ptr<std::byte> workspace = workspace_for(call.room, given, "linear", stream);
  run_expanded({operands, {layout.rows, layout.columns}}, *call.expansion, expand,
               shared_cublas_handle().get(), workspace.get(), stream);
}

}  // namespace perclock::internal
