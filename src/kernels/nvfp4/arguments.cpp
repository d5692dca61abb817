#include "kernels/nvfp4/arguments.hpp"

#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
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

}  // namespace

void check_extents(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (m < 0 || std::max({m, n, k}) > LinearProblem::largest_extent) {
    throw InputError(formatted("M, N and K are {}, {} and {}, and each may be up to {}", m, n, k,
                               LinearProblem::largest_extent));
  }
  if (k % nvfp4_block != 0) {
    throw InputError(formatted("NVFP4 needs K to be a multiple of 16 (nearest: {})",
                               nearest_multiples(k, nvfp4_block)));
  }
  nvfp4_grid(std::max(m, n), k, ScaleLayout::rows);
}

void check_weights(const nvfp4::Quantized& weights) {
  nvfp4_grid(weights.rows, weights.columns, weights.scale_layout);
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

void check_memory(std::string_view what, const nvfp4::Quantized& matrix, const Target& target) {
  check_memory(formatted("the codes of {}", what), matrix.codes, nvfp4_block / 2, target);
  check_memory(formatted("the scales of {}", what), matrix.scales, 1, target);
  check_memory(formatted("the global scale of {}", what), matrix.global_scale, sizeof(float),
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
