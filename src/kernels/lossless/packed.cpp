#include "kernels/lossless/packed.hpp"

#include <cstring>
#include <numeric>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/names.hpp"
#include "formats/scalar.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal {
namespace {

lossless::Scales scales_of(const Matrix& weights, const std::optional<Array>& given,
                           std::optional<Stream> stream) {
  if (!given) return {std::vector<float>(weights.dtype == DType::e4m3 ? 1 : 0, 1)};
  if (given->shape.size() == 1) return lossless::fewest_scales(floats_of(*given, stream));
  return lossless::scales_of_grid(floats_of(*given, stream), static_cast<int>(weights.rows),
                                  static_cast<int>(weights.columns));
}

lossless::Compress compress_of(const PackOptions& options) {
  return options.compress ? lossless::Compress::if_smaller : lossless::Compress::never;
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

lossless::Image code_on_host(Matrix matrix, const lossless::Scales& scales,
                             lossless::Compress compress, std::optional<Stream> stream) {
  std::shared_ptr<std::byte> copy;
  if (stream && gpu_holding(matrix.data)) {
    const std::size_t row_bytes = bytes_of(matrix.dtype, matrix.columns);
    copy = lossless::allocate_bytes(row_bytes * matrix.rows);
    check_cuda(cudaMemcpy2DAsync(copy.get(), row_bytes, matrix.data,
                                 bytes_of(matrix.dtype, matrix.row_stride), row_bytes, matrix.rows,
                                 cudaMemcpyDefault, *stream),
               "reading weights");
    matrix.data = copy.get();
    matrix.row_stride = matrix.columns;
  }
  if (stream) check_cuda(cudaStreamSynchronize(*stream), "reading weights");
  return lossless::pack_image(matrix, scales, compress);
}

}  // namespace

Matrix checked_matrix(const Array& weights, const std::optional<Array>& scales) {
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
  if (scales) {
    if (weights.dtype != DType::e4m3) throw InputError("scales: only e4m3 weights have them");
    if (scales->dtype != DType::f32)
      throw InputError(formatted("scales: expected f32, and they are {}", name_of(scales->dtype)));
    const std::int64_t blocks = lossless::scale_blocks(static_cast<int>(columns));
    if (scales->shape.size() == 2) {
      check_shape("scales", *scales, {lossless::scale_blocks(static_cast<int>(rows)), blocks});
      if (row_stride_of(*scales) != blocks) throw InputError("scales: they must be contiguous");
    } else {
      check_shape("scales", *scales, {rows});
    }
    if (scales->data == nullptr) throw InputError("scales: their address is null");
  }
  return {weights.data, weights.dtype, rows, columns, row_stride_of(weights)};
}

std::vector<float> floats_of(const Array& array, std::optional<Stream> stream) {
  std::vector<float> values(
      std::reduce(array.shape.begin(), array.shape.end(), std::int64_t{1}, std::multiplies()));
  copy_and_wait(values.data(), array.data, sizeof(float) * values.size(), stream);
  return values;
}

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
                    &lossless::current_gpu_for(image.layout.kind())) {}

const lossless::Gpu& PackedWeights::limits() const {
  static const lossless::Gpu none;
  if (!gpu_) return none;
  return limits_ != nullptr ? *limits_ : lossless::current_gpu_for(layout().kind());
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
  if (layout().has_block_scales)
    return lossless::grid_of_scales(all, layout().rows, layout().columns);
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
  const Matrix matrix = checked_matrix(weights, options.scales);
  if (stream) check_can_wait(*stream);
  return code_on_host(matrix, scales_of(matrix, options.scales, stream), compress_of(options),
                      stream);
}

lossless::Image pack_to_gpu(const Array& weights, Stream stream, const PackOptions& options,
                            const lossless::Allocator& allocate) {
  const Matrix matrix = checked_matrix(weights, options.scales);
  check_can_wait(stream);
  const lossless::Scales scales = scales_of(matrix, options.scales, stream);
  lossless::current_gpu_for(lossless::plain_layout(matrix, scales).kind());
  return pack_to_gpu(matrix, scales, compress_of(options), stream, allocate);
}

lossless::Image pack_to_gpu(const Matrix& weights, const lossless::Scales& scales,
                            lossless::Compress compress, Stream stream,
                            const lossless::Allocator& allocate) {
  if (compress != lossless::Compress::never && gpu_holding(weights.data) == current_device() &&
      has_room_to_code(weights)) {
    const lossless::Image image =
        lossless::code_on_gpu(weights, scales, compress, allocate, stream);
    if (image.layout.is_coded) return image;
    compress = lossless::Compress::never;
  }
  return lossless::upload(code_on_host(weights, scales, compress, stream), allocate, stream);
}

std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options) {
  lossless::Image image = pack_to_gpu(weights, stream, options, allocate_own);
  const lossless::Gpu& limits = lossless::current_gpu_for(image.layout.kind());
  return std::make_shared<const PackedWeights>(std::move(image), current_device(), &limits);
}

std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options) {
  return std::make_shared<const PackedWeights>(pack_to_host(weights, std::nullopt, options));
}

}  // namespace perclock::internal
