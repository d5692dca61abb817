#include "kernels/moe/prepared.hpp"

#include <cstring>
#include <tuple>
#include <utility>

#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/fp4/prepared.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/lossless/packed.hpp"
#include "kernels/moe/lossless/image.hpp"

namespace perclock::internal {
namespace {

using experts::Place;
using experts::Projection;

void check_dense(const char* what, const Array& array, std::int64_t rows, std::int64_t columns) {
  check_shape(what, array, {rows, columns});
  if (row_stride_of(array) != columns)
    throw InputError(formatted("{}: it must be contiguous", what));
}

void check_bias(const char* what, const std::optional<Array>& bias, int count, int width) {
  if (!bias) return;
  check_dense(what, *bias, count, width);
  if (bias->dtype != DType::bf16 && bias->dtype != DType::f16 && bias->dtype != DType::f32)
    throw InputError(
        formatted("{}: expected bf16, f16 or f32, and it is {}", what, name_of(bias->dtype)));
}

std::vector<float> biases_of(const std::optional<Array>& bias, int expert, int rows,
                             Stream stream) {
  std::vector<float> values(rows);
  if (!bias) return values;
  const std::size_t width = bytes_of(bias->dtype);
  std::vector<std::byte> bytes(rows * width);
  copy_and_wait(bytes.data(), static_cast<std::byte*>(bias->data) + expert * bytes.size(),
                bytes.size(), stream);
  for (int row = 0; row < rows; ++row) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[row * width], width);
    values[row] = static_cast<float>(decode(bias->dtype, bits));
  }
  return values;
}

using Facts = std::tuple<experts::Format, std::int64_t, std::int64_t>;

Facts facts_of(const Fp4Matrix& matrix) {
  const Fp4Shape shape = shape_of(matrix);
  return {shape.kind, shape.rows, shape.columns};
}

Facts facts_of(const moe::LosslessMatrix& matrix) {
  const lossless::Kind kind = experts::kind_of(matrix);
  return {kind, matrix.weights.shape[0], matrix.weights.shape[1]};
}

template <class Matrix>
experts::Layout checked_layout(const std::vector<Matrix>& gate_up, const std::vector<Matrix>& down,
                               const moe::PrepareOptions& options) {
  if (gate_up.size() != down.size() || down.empty()) {
    throw InputError(
        formatted("gate_up and down have {} and {} matrices, and need one for each expert",
                  gate_up.size(), down.size()));
  }
  const bool is_gated = options.activation != moe::Activation::relu2;
  if (options.interleaved && !is_gated) throw InputError("interleaved: relu2 has no gate");
  const auto [format, hidden, intermediate] = facts_of(down[0]);
  const experts::Layout layout =
      experts::layout_of(format, std::ssize(down), hidden, intermediate, is_gated,
                         options.gate_up_bias || options.down_bias);
  for (int expert = 0; expert < layout.experts; ++expert) {
    check_matrix(layout, Place{nullptr, expert, Projection::gate_up}, gate_up[expert]);
    check_matrix(layout, Place{nullptr, expert, Projection::down}, down[expert]);
  }
  check_bias("gate_up_bias", options.gate_up_bias, layout.experts,
             layout.rows(Projection::gate_up));
  check_bias("down_bias", options.down_bias, layout.experts, layout.hidden);
  return layout;
}

// `pack(layout, place, matrix)` packs one.
template <class Matrix, class Pack>
PreparedExperts pack_all(const std::vector<Matrix>& gate_up, const std::vector<Matrix>& down,
                         Stream stream, const moe::PrepareOptions& options, const Pack& pack) {
  PreparedExperts prepared{
      .layer = {checked_layout(gate_up, down, options),
                experts::activation_of(options.activation, options.limit, options.alpha)}};
  experts::Layout& layout = prepared.layer.layout;
  if constexpr (std::is_same_v<Matrix, Fp4Matrix>) {
    check_preparable(down[0], stream);
  } else {
    check_can_wait(stream);
  }
  prepared.gpu = experts::current_gpu_for(layout.format);
  prepared.device = current_device();
  prepared.memory = allocate_on_device(layout.bytes());
  prepared.layer.image = static_cast<std::byte*>(prepared.memory.get());
  for (int expert = 0; expert < layout.experts; ++expert) {
    for (const Projection projection : {Projection::gate_up, Projection::down}) {
      const bool is_down = projection == Projection::down;
      const Place place{prepared.layer.image, expert, projection, options.interleaved};
      pack(layout, place, (is_down ? down : gate_up)[expert]);
      if (!layout.has_biases) continue;
      pack_biases(layout, place,
                  biases_of(is_down ? options.down_bias : options.gate_up_bias, expert,
                            layout.rows(projection), stream),
                  stream);
    }
  }
  return prepared;
}

}  // namespace

PreparedExperts prepare_experts(const std::vector<Fp4Matrix>& gate_up,
                                const std::vector<Fp4Matrix>& down, Stream stream,
                                const moe::PrepareOptions& options) {
  return pack_all(gate_up, down, stream, options,
                  [&](experts::Layout& layout, const Place& place, const Fp4Matrix& matrix) {
                    pack_matrix(layout, place, matrix, stream);
                  });
}

PreparedExperts prepare_experts(const std::vector<moe::LosslessMatrix>& gate_up,
                                const std::vector<moe::LosslessMatrix>& down, Stream stream,
                                const moe::PrepareOptions& options) {
  experts::SideList side;
  PreparedExperts prepared = pack_all(
      gate_up, down, stream, options,
      [&](const experts::Layout& layout, const Place& place, const moe::LosslessMatrix& matrix) {
        pack_matrix(layout, place, matrix, side, stream);
      });
  experts::Layer& layer = prepared.layer;
  layer.layout.side_words = side.size();
  const DeviceMemory first =
      std::exchange(prepared.memory, allocate_on_device(layer.layout.bytes()));
  layer.image = static_cast<std::byte*>(prepared.memory.get());
  finish_image(layer.layout, static_cast<std::byte*>(first.get()), side, layer.image, stream);
  return prepared;
}

moe::Choice choose_experts(const PreparedExperts& prepared, std::int64_t tokens, std::int64_t top_k,
                           const moe::ForwardOptions& options) {
  const experts::Plan plan = plan_layer(prepared.layer.layout, tokens, top_k, prepared.gpu,
                                        experts::parse_variant(options.variant));
  return {std::string(name_of(plan.variant)), to_string(plan), plan.reason, plan.offsets.bytes};
}

void launch_experts(const Array& x, const PreparedExperts& prepared, const Array& ids,
                    const Array& weights, const Array& out, Stream stream,
                    const moe::ForwardOptions& options) {
  const experts::Layout& layout = prepared.layer.layout;
  const experts::CallTypes types{x.dtype, ids.dtype, weights.dtype};
  check_types(layout, types);
  check_tokens(x, layout.hidden, 8);
  const std::int64_t tokens = x.shape[0];
  if (ids.shape.size() != 2) throw InputError("ids: expected a matrix of tokens by top_k");
  check_dense("ids", ids, tokens, ids.shape[1]);
  check_dense("weights", weights, tokens, ids.shape[1]);
  check_outputs(tokens, layout.hidden, out, std::nullopt);
  if (out.dtype != x.dtype)
    throw InputError(formatted("out: it is {}, and x is {}", name_of(out.dtype), name_of(x.dtype)));
  const experts::Plan plan = plan_layer(layout, tokens, ids.shape[1], prepared.gpu,
                                        experts::parse_variant(options.variant));
  if (tokens == 0) return;

  experts::Call call{types,
                     x.data,
                     row_stride_of(x),
                     static_cast<const std::byte*>(ids.data),
                     static_cast<const std::byte*>(weights.data),
                     out.data,
                     {options.workspace, options.workspace_bytes}};
  check_memory(layout, plan, call, target_of(prepared.device, stream));
  const std::shared_ptr<std::byte> memory =
      workspace_for({plan.offsets.bytes}, call.workspace, "the layer", stream);
  call.workspace.data = memory.get();
  launch_layer(prepared.layer, plan, call, stream);
}

}  // namespace perclock::internal
