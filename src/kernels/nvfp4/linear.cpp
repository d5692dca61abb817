#include "kernels/nvfp4/linear.hpp"

#include "core/format.hpp"
#include "kernels/nvfp4/arguments.hpp"
#include "kernels/nvfp4/finish.hpp"
#include "kernels/nvfp4/library_gemm.hpp"
#include "kernels/nvfp4/repack.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t element_bytes = 2;

// cuBLASLt takes only one global scale, and some of its kernels round before they add a bias. So in
// all but the plainest case it writes FP32 sums, which a kernel of ours finishes.
bool needs_finish(const LinearProblem& problem) {
  return problem.has_bias || problem.has_column_scales || problem.x_type != problem.y_type;
}

// So many rows of the weights are expanded at a time, in parts of nearly equal size.
int expanded_rows(const LinearProblem& problem) {
  constexpr std::size_t most_bytes = std::size_t{512} << 20U;
  const std::size_t row_bytes =
      element_bytes * problem.k + (needs_finish(problem) ? sizeof(float) * problem.m : 0);
  const std::size_t parts = divide_up(row_bytes * problem.n, most_bytes);
  const std::size_t rows = divide_up(divide_up(problem.n, parts), 256) * 256;
  return std::min(static_cast<int>(rows), problem.n);
}

// Where each part of a workspace starts.
struct Room {
  std::size_t x = 0;
  std::size_t factors = 0;
  std::size_t weights = 0;
  std::size_t sums = 0;
  std::size_t library = 0;
  std::size_t bytes = 0;
};

Room room_for(const LinearProblem& problem, Variant variant) {
  Room room;
  const auto take = [&](std::size_t bytes) {
    return std::exchange(room.bytes, room.bytes + divide_up(bytes, nvfp4::workspace_alignment) *
                                                      nvfp4::workspace_alignment);
  };
  if (problem.m == 0) return room;
  if (problem.is_w4a4())
    room.x = take(is_native(variant) ? native_bytes(problem.m, problem.k)
                                     : element_bytes * problem.m * problem.k);
  if (is_native(variant)) room.factors = take(2 * sizeof(float));
  if (variant == Variant::expand) {
    room.weights = take(element_bytes * expanded_rows(problem) * problem.k);
    if (needs_finish(problem)) room.sums = take(sizeof(float) * expanded_rows(problem) * problem.m);
  }
  if (variant == Variant::expand || is_native(variant))
    room.library = take(library_workspace_bytes);
  return room;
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
    room = room_for(problem, route.decision.variant);
  }

  LinearProblem problem;
  Route route;
  Room room;
};

// The caller's, or else one that lives for this call's work on the stream.
std::shared_ptr<void> workspace_for(const Call& call, const nvfp4::LinearOptions& options,
                                    Stream stream) {
  const std::size_t needed = call.room.bytes;
  if (options.workspace != nullptr || needed == 0) {
    if (options.workspace_bytes < needed) {
      throw InputError(formatted("workspace: it has {} bytes, and the variant {} needs {} here",
                                 options.workspace_bytes, name_of(call.route.decision.variant),
                                 needed));
    }
    return {std::shared_ptr<void>(), options.workspace};
  }
  void* memory = nullptr;
  check_cuda(cudaMallocAsync(&memory, needed, stream), "allocating a workspace");
  return {memory, [stream](void* used) { cudaFreeAsync(used, stream); }};
}

void run_expanded(const Product& product, const PreparedWeights& weights, const Call& call,
                  std::byte* workspace, Stream stream) {
  const packed::Weights& all = product.weights;
  auto* const sums = reinterpret_cast<float*>(workspace + call.room.sums);
  const int step = expanded_rows(call.problem);
  for (int row = 0; row < all.rows; row += step) {
    const packed::Weights part{all.tile(row, 0), std::min(step, all.rows - row), all.columns};
    launch_expand(part, product.x_type, workspace + call.room.weights, stream);
    DenseProduct dense{.type = product.x_type,
                       .y_type = DType::f32,
                       .m = product.tokens,
                       .n = part.rows,
                       .k = part.columns,
                       .x = product.x,
                       .x_stride = product.x_stride,
                       .weights = workspace + call.room.weights,
                       .y = sums,
                       .y_stride = part.rows,
                       .workspace = workspace + call.room.library};
    if (!needs_finish(call.problem)) {
      dense.factor = product.global_scale * packed::unpacked_divisor;
      dense.y_type = product.y_type;
      dense.y = static_cast<std::uint16_t*>(product.y) + row;
      dense.y_stride = all.rows;
    }
    launch_dense(weights.card().library.get(), dense, stream);
    if (needs_finish(call.problem)) launch_finish(product, sums, row, part.rows, stream);
  }
}

void run_native(const nvfp4::Quantized& x, const Product& product, const PreparedWeights& weights,
                const Call& call, std::byte* workspace, Stream stream) {
  auto* const factors = reinterpret_cast<float*>(workspace + call.room.factors);
  launch_factors(weights.column_scales(), x.global_scale, factors, stream);
  weights.card().natives.at(call.route.decision.variant)(
      {launch_make_native(x, workspace + call.room.x, stream), weights.native(), factors,
       product.bias, product.y, product.y_type, workspace + call.room.library},
      stream);
}

void run_portable(const Product& product, const PreparedWeights& weights, const Call& call,
                  std::byte* workspace, Stream stream) {
  if (const auto* const mma = std::get_if<MmaPlan>(&call.route.plan)) {
    launch_mma(product, *mma, stream);
  } else if (const auto* const wgmma = std::get_if<WgmmaPlan>(&call.route.plan)) {
    launch_wgmma(product, *wgmma, stream);
  } else {
    run_expanded(product, weights, call, workspace, stream);
  }
}

}  // namespace

nvfp4::Choice choose_linear(const nvfp4::Activations& x, const PreparedWeights& weights,
                            const Array& out, const nvfp4::LinearOptions& options) {
  const Call call(x, weights, out, options);
  nvfp4::Choice choice{.variant = std::string(name_of(call.route.decision.variant)),
                       .reason = call.route.decision.reason,
                       .workspace_bytes = call.room.bytes};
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
  const int device = weights.card().device;
  if (current_device() != device) {
    throw InputError(
        formatted("the weights were prepared on cuda:{}, and the current GPU is cuda:{}", device,
                  current_device()));
  }
  check_memory(x, out, options, {device, is_capturing(stream)});
  const std::shared_ptr<void> memory = workspace_for(call, options, stream);
  auto* const workspace = static_cast<std::byte*>(memory.get());

  Product product{.weights = weights.packed(),
                  .column_scales = weights.global_scale() ? nullptr : weights.column_scales(),
                  .global_scale = weights.global_scale().value_or(0),
                  .x_type = out.dtype,
                  .tokens = call.problem.m,
                  .x_stride = call.problem.k,
                  .y = out.data,
                  .y_type = out.dtype,
                  .bias = options.bias ? options.bias->data : nullptr};
  if (const auto* const quantized = std::get_if<nvfp4::Quantized>(&x)) {
    if (is_native(call.route.decision.variant)) {
      run_native(*quantized, product, weights, call, workspace, stream);
      return;
    }
    launch_widen(*quantized, out.dtype, workspace + call.room.x, stream);
    product.x = workspace + call.room.x;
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
