#include "kernels/lossless/packed.hpp"

#include <cstring>
#include <vector>

#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/names.hpp"
#include "formats/scalar.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/gemm/cublaslt_gemm.hpp"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal {
namespace {

Matrix checked_matrix(const Array& weights, const PackOptions& options) {
  if (weights.dtype != DType::bf16 && weights.dtype != DType::e4m3)
    throw InputError(
        formatted("weights: expected bf16 or e4m3, and they are {}", name_of(weights.dtype)));
  if (weights.shape.size() != 2)
    throw InputError(
        formatted("weights: expected a matrix, and they have {} axes", weights.shape.size()));
  const std::int64_t rows = weights.shape[0];
  const std::int64_t columns = weights.shape[1];
  check_packable(rows, columns);
  check_shape("weights", weights, weights.shape);
  if (row_stride_of(weights) < columns)
    throw InputError("weights: their rows must be at least K elements apart");
  if (weights.data == nullptr) throw InputError("weights: their address is null");
  if (const auto& scales = options.scales) {
    if (weights.dtype != DType::e4m3) throw InputError("scales: only e4m3 weights have them");
    if (scales->dtype != DType::f32)
      throw InputError(formatted("scales: expected f32, and they are {}", name_of(scales->dtype)));
    check_shape("scales", *scales, {rows});
    if (scales->data == nullptr) throw InputError("scales: their address is null");
  }
  return {weights.data, weights.dtype, rows, columns, row_stride_of(weights)};
}

lossless::Image image_of(const Matrix& weights, const void* scales, bool compress) {
  const std::vector<float> ones(
      weights.dtype == DType::e4m3 && scales == nullptr ? weights.rows : 0, 1);
  return (compress ? lossless::pack_image : lossless::plain_image)(
      weights, scales != nullptr ? static_cast<const float*>(scales) : ones.data());
}

bool is_on_gpu(const void* address) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "querying pointer attributes");
  return attributes.type == cudaMemoryTypeDevice;
}

// Copies a device matrix to the host and repoints `matrix`. Returns the copy, if it made one.
std::shared_ptr<std::byte> bring_to_host(Matrix& matrix, Stream stream) {
  if (matrix.data == nullptr || !is_on_gpu(matrix.data)) return nullptr;
  const std::size_t row_bytes = bytes_of(matrix.dtype, matrix.columns);
  const std::shared_ptr<std::byte> memory = lossless::allocate_bytes(row_bytes * matrix.rows);
  check_cuda(cudaMemcpy2DAsync(memory.get(), row_bytes, matrix.data,
                               bytes_of(matrix.dtype, matrix.row_stride), row_bytes, matrix.rows,
                               cudaMemcpyDefault, stream),
             "reading weights");
  matrix.data = memory.get();
  matrix.row_stride = matrix.columns;
  return memory;
}

}  // namespace

void check_packable(std::int64_t rows, std::int64_t columns) {
  using lossless::Layout;
  if (Layout::allows(rows, columns)) return;
  throw InputError(formatted(
      "weights: their shape is ({}, {}); N and K must be from 1 to {}, and N×K at most {}", rows,
      columns, Layout::largest_extent, Layout::most_elements));
}

void ready_lossless_gpu() {
  require_sm80("lossless.linear");
  try {
    shared_cublas_handle();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): a call that needs it will say so
  }
}

PackedWeights::PackedWeights(lossless::Image image, int gpu)
    : image_(std::move(image)), gpu_(gpu), sms_(limits_of(gpu).sms) {}

PackedWeights::PackedWeights(const lossless::Image& image, Stream stream)
    : PackedWeights(image, current_device()) {
  ready_lossless_gpu();
  const std::shared_ptr<void> memory = allocate_on_device(layout().bytes());
  image_.bytes = std::static_pointer_cast<std::byte>(memory);
  check_cuda(
      cudaMemcpyAsync(memory.get(), image.bytes.get(), layout().bytes(), cudaMemcpyDefault, stream),
      "copying packed weights");
  check_cuda(cudaStreamSynchronize(stream), "copying packed weights");
}

std::vector<float> PackedWeights::scales() const {
  std::vector<float> all(layout().scale_count);
  if (all.empty()) return all;
  const std::byte* const own = image_.bytes.get() + layout().scales();
  if (gpu_) {
    check_cuda(cudaMemcpy(all.data(), own, sizeof(float) * all.size(), cudaMemcpyDefault),
               "reading scales");
  } else {
    std::memcpy(all.data(), own, sizeof(float) * all.size());
  }
  const float first = all[0];
  all.resize(layout().rows, first);
  return all;
}

void PackedWeights::unpack(const Array& out, Stream stream) const {
  const lossless::Layout& own = layout();
  if (out.dtype != own.type)
    throw InputError(
        formatted("out: expected {}, and it is {}", name_of(own.type), name_of(out.dtype)));
  check_shape("out", out, {own.rows, own.columns});
  if (row_stride_of(out) != own.columns) throw InputError("out: it must be contiguous");
  if (gpu_) {
    check_memory("out", out.data, 16, target_of(*gpu_, stream));
    lossless::launch_unpack(view_of(image_, 0, own.rows), own.type, out.data, stream);
    return;
  }
  if (out.data == nullptr) throw InputError("out: its address is null");
  unpack_image(own, image_.bytes.get(), out.data);
}

lossless::Image pack_to_host(const Array& weights, std::optional<Stream> stream,
                             const PackOptions& options) {
  Matrix matrix = checked_matrix(weights, options);
  const void* const given_scales = options.scales ? options.scales->data : nullptr;
  if (!stream) return image_of(matrix, given_scales, options.compress);
  require_gpu("pack");
  if (is_capturing(*stream))
    throw InputError("pack waits for the GPU, so a graph cannot capture it; call it before");
  Matrix scales{given_scales, DType::f32, 1, matrix.rows, matrix.rows};
  const auto own_weights = bring_to_host(matrix, *stream);
  const auto own_scales = bring_to_host(scales, *stream);
  check_cuda(cudaStreamSynchronize(*stream), "reading weights");
  return image_of(matrix, scales.data, options.compress);
}

std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options) {
  return std::make_shared<const PackedWeights>(pack_to_host(weights, stream, options), stream);
}

std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options) {
  return std::make_shared<const PackedWeights>(pack_to_host(weights, std::nullopt, options));
}

}  // namespace perclock::internal
