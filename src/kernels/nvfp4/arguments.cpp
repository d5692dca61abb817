#include "kernels/nvfp4/arguments.hpp"

#include <vector>

#include "core/format.hpp"
#include "formats/nvfp4.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t vector_bytes = 16;

std::string text_of(const std::vector<std::int64_t>& shape) {
  std::vector<std::string> extents;
  for (const std::int64_t extent : shape) extents.push_back(std::to_string(extent));
  return "(" + joined(extents, ", ") + ")";
}

void check_array(std::string_view what, const Array& array,
                 const std::vector<std::int64_t>& shape) {
  if (array.dtype != DType::bf16 && array.dtype != DType::f16)
    throw InputError(
        formatted("{}: expected bf16 or f16, and it is {}", what, name_of(array.dtype)));
  if (array.shape != shape)
    throw InputError(formatted("{}: expected the shape {}, and it has {}", what, text_of(shape),
                               text_of(array.shape)));
  if (!array.strides.empty() && (array.strides.size() != shape.size() || array.strides.back() != 1))
    throw InputError(formatted("{}: the elements of a row must lie side by side", what));
}

std::pair<std::int64_t, DType> check_activations(const Array& x, int k) {
  if (x.shape.size() != 2)
    throw InputError("x: expected a matrix, and its shape is " + text_of(x.shape));
  check_array("x", x, {x.shape[0], k});
  const std::int64_t stride = row_stride_of(x);
  if (stride < k || stride % 8 != 0 || stride > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(formatted(
        "x: its rows are {} elements apart, and that must be a multiple of 8, from K to 2^31",
        stride));
  }
  return {x.shape[0], x.dtype};
}

std::pair<std::int64_t, DType> check_activations(const nvfp4::Quantized& x, int k) {
  if (x.columns != k)
    throw InputError(formatted("x: it has {} columns, and the weights have {}", x.columns, k));
  if (x.global_scale_per_row)
    throw InputError("x: NVFP4 activations take one global scale, not one for each row");
  return {x.rows, DType::e2m1};
}

struct Span {
  const char* what;
  const void* start;
  std::size_t bytes;
};

bool overlap(const Span& a, const Span& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.start);
  const auto second = reinterpret_cast<std::uintptr_t>(b.start);
  return a.bytes > 0 && b.bytes > 0 && first < second + b.bytes && second < first + a.bytes;
}

Span span_of(const char* what, const Array& array) {
  const std::int64_t before_last_row =
      array.shape.size() == 1 ? 0 : (array.shape[0] - 1) * row_stride_of(array);
  return {what, array.data, static_cast<std::size_t>(2 * (before_last_row + array.shape.back()))};
}

}  // namespace

void check_extents(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (m < 0 || std::max({m, n, k}) > LinearProblem::largest_extent) {
    throw InputError(formatted("M, N and K are {}, {} and {}, and each may be up to {}", m, n, k,
                               LinearProblem::largest_extent));
  }
  if (k % nvfp4_block != 0) {
    const std::int64_t below = k - k % nvfp4_block;
    throw InputError(formatted("NVFP4 needs K to be a multiple of 16 (nearest: {}{})",
                               below > 0 ? formatted("{} or ", below) : "", below + nvfp4_block));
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
  check_array("out", out, {m, n});
  if (row_stride_of(out) != n) throw InputError("out: it must be contiguous");
  if (bias) {
    check_array("bias", *bias, {n});
    if (bias->dtype != out.dtype)
      throw InputError(formatted("bias: it is {}, and the output is {}", name_of(bias->dtype),
                                 name_of(out.dtype)));
  }
  return {static_cast<int>(m), n, k, x_type, out.dtype, false, bias.has_value()};
}

std::int64_t row_stride_of(const Array& matrix) {
  return matrix.strides.empty() || matrix.shape[0] <= 1 ? matrix.shape[1] : matrix.strides[0];
}

void check_memory(std::string_view what, const void* address, std::size_t alignment,
                  const Target& target) {
  cudaPointerAttributes place{};
  check_cuda(cudaPointerGetAttributes(&place, address), "finding where an array lies");
  const bool may_come =
      target.is_captured && place.type == cudaMemoryTypeUnregistered && address != nullptr;
  if (!may_come && place.type != cudaMemoryTypeDevice && place.type != cudaMemoryTypeManaged)
    throw InputError(formatted("{}: it is not in a GPU's memory", what));
  if (place.type == cudaMemoryTypeDevice && place.device != target.device)
    throw InputError(formatted("{}: it is on cuda:{}, and must be on cuda:{}", what, place.device,
                               target.device));
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0)
    throw InputError(formatted("{}: its address must be a multiple of {}", what, alignment));
}

void check_memory(std::string_view what, const nvfp4::Quantized& matrix, const Target& target) {
  check_memory(formatted("the codes of {}", what), matrix.codes, nvfp4_block / 2, target);
  check_memory(formatted("the scales of {}", what), matrix.scales, 1, target);
  check_memory(formatted("the global scale of {}", what), matrix.global_scale, sizeof(float),
               target);
}

void check_memory(const nvfp4::Activations& x, const Array& out,
                  const nvfp4::LinearOptions& options, const Target& target) {
  std::vector<Span> spans{
      span_of("out", out),
      {"workspace", options.workspace, options.workspace != nullptr ? options.workspace_bytes : 0}};
  check_memory("out", out.data, vector_bytes, target);
  if (spans[1].bytes > 0)
    check_memory("workspace", options.workspace, nvfp4::workspace_alignment, target);
  if (const auto* const plain = std::get_if<Array>(&x)) {
    check_memory("x", plain->data, vector_bytes, target);
    spans.push_back(span_of("x", *plain));
  } else {
    const auto& quantized = std::get<nvfp4::Quantized>(x);
    check_memory("x", quantized, target);
    const ScaleGrid grid = nvfp4_grid(quantized.rows, quantized.columns, quantized.scale_layout);
    spans.insert(spans.end(), {{"x", quantized.codes, grid.blocks() * nvfp4_block / 2},
                               {"x", quantized.scales, grid.bytes()},
                               {"x", quantized.global_scale, sizeof(float)}});
  }
  if (options.bias) {
    check_memory("bias", options.bias->data, vector_bytes, target);
    spans.push_back(span_of("bias", *options.bias));
  }
  for (std::size_t written = 0; written < 2; ++written) {
    for (std::size_t other = written + 1; other < spans.size(); ++other) {
      if (overlap(spans[written], spans[other]))
        throw InputError(formatted("{}: it overlaps {}", spans[written].what, spans[other].what));
    }
  }
}

}  // namespace perclock::internal
