#include "kernels/fp4/arguments.hpp"

#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"

namespace perclock::internal {
namespace {

std::pair<std::int64_t, DType> check_activations(const Array& x, int k) {
  check_tokens(x, k, 8);
  return {x.shape[0], x.dtype};
}

std::pair<std::int64_t, DType> check_activations(const nvfp4::Quantized& x, int k) {
  if (x.columns != k)
    throw InputError(formatted("x: it has {} columns, and the weights have {}", x.columns, k));
  if (x.global_scale_per_row)
    throw InputError("x: NVFP4 activations take one global scale, not one for each row");
  return {x.rows, DType::e2m1};
}

void check_grid(const Fp4Shape& shape) {
  scale_grid(uppercase(name_of(shape.kind)), block_of(shape.kind), shape.rows, shape.columns,
             ScaleLayout::rows);
}

}  // namespace

int block_of(Fp4Kind kind) { return kind == Fp4Kind::nvfp4 ? nvfp4_block : mx_block; }

void check_extents(std::int64_t m, std::int64_t n, std::int64_t k, Fp4Kind kind) {
  if (m < 0 || std::max({m, n, k}) > LinearProblem::largest_extent) {
    throw InputError(formatted("M, N and K are {}, {} and {}, and each may be up to {}", m, n, k,
                               LinearProblem::largest_extent));
  }
  if (const int block = block_of(kind); k % block != 0) {
    throw InputError(formatted("{} needs K to be a multiple of {} (nearest: {})",
                               uppercase(name_of(kind)), block, nearest_multiples(k, block)));
  }
  check_grid({kind, std::max(m, n), k});
}

void check_weights(const Fp4Shape& weights) {
  check_grid(weights);
  if (weights.rows == 0 || weights.columns == 0 ||
      std::max(weights.rows, weights.columns) > LinearProblem::largest_extent) {
    throw InputError(formatted("weights: their shape is ({}, {}), and N and K must be from 1 to {}",
                               weights.rows, weights.columns, LinearProblem::largest_extent));
  }
}

LinearProblem check_shapes(const nvfp4::Activations& x, int n, int k, const Array& out,
                           const std::optional<Array>& bias) {
  const auto [m, x_type] =
      std::visit([&](const auto& each) { return check_activations(each, k); }, x);
  check_extents(m, n, k);
  check_outputs(m, n, out, bias);
  return {static_cast<int>(m), n, k, x_type, out.dtype, false, bias.has_value()};
}

void check_memory(std::string_view what, const Fp4Matrix& matrix, const Target& target) {
  const auto [codes, scales] =
      std::visit([](const auto& x) { return std::pair(x.codes, x.scales); }, matrix);
  check_memory(formatted("the codes of {}", what), codes, sizeof(std::uint64_t), target);
  check_memory(formatted("the scales of {}", what), scales, 1, target);
  if (const auto* const nv = std::get_if<nvfp4::Quantized>(&matrix))
    check_memory(formatted("the global scale of {}", what), nv->global_scale, sizeof(float),
                 target);
}

std::vector<Span> checked_spans(const nvfp4::Activations& x, const Target& target) {
  if (const auto* const plain = std::get_if<Array>(&x)) return {checked_span("x", *plain, target)};
  const auto& quantized = std::get<nvfp4::Quantized>(x);
  check_memory("x", quantized, target);
  const ScaleGrid grid = nvfp4_grid(quantized.rows, quantized.columns, quantized.scale_layout);
  return {{"x", quantized.codes, grid.blocks() * nvfp4_block / 2},
          {"x", quantized.scales, grid.bytes()},
          {"x", quantized.global_scale, sizeof(float)}};
}

}  // namespace perclock::internal
