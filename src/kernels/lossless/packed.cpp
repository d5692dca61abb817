#include "kernels/lossless/packed.hpp"

#include <cstring>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/names.hpp"
#include "formats/scalar.hpp"
#include "kernels/gemm/arguments.hpp"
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

// Of e4m3 weights, and on the host. With a stream the given ones may be in device memory.
std::vector<float> scales_of(const Matrix& weights, const PackOptions& options,
                             std::optional<Stream> stream) {
  std::vector<float> scales(weights.dtype == DType::e4m3 ? weights.rows : 0, 1);
  if (!options.scales) return scales;
  const std::size_t bytes = sizeof(float) * scales.size();
  if (!stream) {
    std::memcpy(scales.data(), options.scales->data, bytes);
    return scales;
  }
  check_cuda(
      cudaMemcpyAsync(scales.data(), options.scales->data, bytes, cudaMemcpyDefault, *stream),
      "reading scales");
  check_cuda(cudaStreamSynchronize(*stream), "reading scales");
  return scales;
}

std::optional<int> gpu_holding(const void* address) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "querying pointer attributes");
  return attributes.type == cudaMemoryTypeDevice ? std::optional(attributes.device) : std::nullopt;
}

// A framework's cache may hold nearly all memory, and the GPU's packer needs some of its own.
bool has_room_to_code(const Matrix& weights) {
  if (device_attribute(cudaDevAttrMemoryPoolsSupported) == 0) return false;
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "querying free memory");
  return free > (std::size_t{128} << 20U) + 16 * bytes_of(weights.dtype, weights.columns);
}

std::shared_ptr<std::byte> allocate_own(const lossless::Image& image) {
  const std::shared_ptr<void> memory = allocate_on_device(image.layout.bytes());
  return std::static_pointer_cast<std::byte>(memory);
}

// Copies a device matrix to the host and repoints `matrix`. Returns the copy, if it made one.
std::shared_ptr<std::byte> bring_to_host(Matrix& matrix, Stream stream) {
  if (!gpu_holding(matrix.data)) return nullptr;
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

void check_can_wait(Stream stream) {
  require_gpu("pack");
  if (is_capturing(stream))
    throw InputError("pack waits for the GPU, so a graph cannot capture it; call it before");
}

PackedWeights::PackedWeights(lossless::Image image, int gpu, const lossless::Gpu* limits)
    : image_(std::move(image)), gpu_(gpu), limits_(limits) {}

PackedWeights::PackedWeights(const lossless::Image& image, Stream stream)
    : PackedWeights(lossless::upload(image, allocate_own, stream), current_device(),
                    &lossless::current_gpu_for(image.layout.type)) {}

const lossless::Gpu& PackedWeights::limits() const {
  static const lossless::Gpu none;
  if (!gpu_) return none;
  return limits_ != nullptr ? *limits_ : lossless::current_gpu_for(layout().type);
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
  std::shared_ptr<std::byte> own_weights;
  if (stream) {
    check_can_wait(*stream);
    own_weights = bring_to_host(matrix, *stream);
    check_cuda(cudaStreamSynchronize(*stream), "reading weights");
  }
  const auto pack = options.compress ? lossless::pack_image : lossless::plain_image;
  return pack(matrix, scales_of(matrix, options, stream).data());
}

lossless::Image pack_to_gpu(const Array& weights, Stream stream, PackOptions options,
                            const lossless::Allocator& allocate) {
  const Matrix matrix = checked_matrix(weights, options);
  check_can_wait(stream);
  lossless::current_gpu_for(matrix.dtype);
  if (options.compress && gpu_holding(matrix.data) == current_device() &&
      has_room_to_code(matrix)) {
    const lossless::Image image =
        lossless::code_on_gpu(matrix, scales_of(matrix, options, stream).data(), allocate, stream);
    if (image.layout.is_coded) return image;
    options.compress = false;
  }
  return lossless::upload(pack_to_host(weights, stream, options), allocate, stream);
}

std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options) {
  lossless::Image image = pack_to_gpu(weights, stream, options, allocate_own);
  return std::make_shared<const PackedWeights>(std::move(image), current_device(),
                                               &lossless::current_gpu_for(weights.dtype));
}

std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options) {
  return std::make_shared<const PackedWeights>(pack_to_host(weights, std::nullopt, options));
}

}  // namespace perclock::internal
