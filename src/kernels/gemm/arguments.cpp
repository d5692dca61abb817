#include "kernels/gemm/arguments.hpp"

#include <limits>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/names.hpp"

namespace perclock::internal {
namespace {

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
  check_shape(what, array, shape);
}

bool overlap(const Span& a, const Span& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.start);
  const auto second = reinterpret_cast<std::uintptr_t>(b.start);
  return a.bytes > 0 && b.bytes > 0 && first < second + b.bytes && second < first + a.bytes;
}

}  // namespace

void check_shape(std::string_view what, const Array& array,
                 const std::vector<std::int64_t>& shape) {
  if (array.shape != shape)
    throw InputError(formatted("{}: expected the shape {}, and it has {}", what, text_of(shape),
                               text_of(array.shape)));
  if (!array.strides.empty() && (array.strides.size() != shape.size() || array.strides.back() != 1))
    throw InputError(formatted("{}: the elements of a row must be contiguous", what));
}

void check_tokens(const Array& x, int k, int stride_multiple) {
  if (x.shape.size() != 2)
    throw InputError("x: expected a matrix, and its shape is " + text_of(x.shape));
  check_array("x", x, {x.shape[0], k});
  const std::int64_t stride = row_stride_of(x);
  if (stride < k || stride % stride_multiple != 0 ||
      stride > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(
        formatted("x: its rows are {} elements apart, and that must be {}from K to 2^31", stride,
                  stride_multiple > 1 ? formatted("a multiple of {}, ", stride_multiple) : ""));
  }
}

void check_outputs(std::int64_t m, int n, const Array& out, const std::optional<Array>& bias) {
  check_array("out", out, {m, n});
  if (row_stride_of(out) != n) throw InputError("out: it must be contiguous");
  if (!bias) return;
  check_array("bias", *bias, {n});
  if (bias->dtype != out.dtype)
    throw InputError(formatted("bias: it is {}, and the output is {}", name_of(bias->dtype),
                               name_of(out.dtype)));
}

std::int64_t row_stride_of(const Array& matrix) {
  return matrix.strides.empty() || matrix.shape[0] <= 1 ? matrix.shape[1] : matrix.strides[0];
}

void require_gpu(std::string_view user) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    throw DeviceError(formatted("{} needs a GPU with a CUDA 13 driver, and there is none ({})",
                                user, cudaGetErrorName(status)));
}

void require_sm80(std::string_view user) {
  if (const int capability = compute_capability(); capability < 80)
    throw DeviceError(
        formatted("{} needs sm_80 or newer, and this GPU is sm_{}", user, capability));
}

Target target_of(int device, Stream stream) {
  if (current_device() != device) {
    throw InputError(formatted("the weights are on cuda:{}, and the current GPU is cuda:{}", device,
                               current_device()));
  }
  return {device, is_capturing(stream)};
}

void check_memory(std::string_view what, const void* address, std::size_t alignment,
                  const Target& target) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "querying pointer attributes");
  const bool may_be_graph_memory =
      target.is_captured && attributes.type == cudaMemoryTypeUnregistered && address != nullptr;
  if (!may_be_graph_memory && attributes.type != cudaMemoryTypeDevice &&
      attributes.type != cudaMemoryTypeManaged)
    throw InputError(formatted("{}: it is not in a GPU's memory", what));
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != target.device)
    throw InputError(formatted("{}: it is on cuda:{}, and must be on cuda:{}", what,
                               attributes.device, target.device));
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0)
    throw InputError(formatted("{}: its address must be a multiple of {}", what, alignment));
}

Span checked_span(const char* what, const Array& array, const Target& target) {
  constexpr std::size_t vector_bytes = 16;
  check_memory(what, array.data, vector_bytes, target);
  const std::int64_t before_last_row =
      array.shape.size() == 1 ? 0 : (array.shape[0] - 1) * row_stride_of(array);
  return {what, array.data, static_cast<std::size_t>(2 * (before_last_row + array.shape.back()))};
}

void check_memory(const std::vector<Span>& x, const Array& out, const std::optional<Array>& bias,
                  const Workspace& workspace, const Target& target) {
  std::vector<Span> spans{
      checked_span("out", out, target),
      {"workspace", workspace.data, workspace.data != nullptr ? workspace.bytes : 0}};
  if (spans[1].bytes > 0) check_memory("workspace", workspace.data, workspace_alignment, target);
  spans.insert(spans.end(), x.begin(), x.end());
  if (bias) spans.push_back(checked_span("bias", *bias, target));
  for (std::size_t written = 0; written < 2; ++written) {
    for (std::size_t other = written + 1; other < spans.size(); ++other) {
      if (overlap(spans[written], spans[other]))
        throw InputError(formatted("{}: it overlaps {}", spans[written].what, spans[other].what));
    }
  }
}

}  // namespace perclock::internal
