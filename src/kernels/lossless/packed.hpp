#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/lossless/gpu.hpp"
#include "kernels/lossless/packer.hpp"
#include "perclock/lossless.hpp"

namespace perclock::internal {

using perclock::lossless::PackOptions;

/// What `lossless::Packed` holds. Any thread may use it.
class PackedWeights {
 public:
  /// The weights stay on the host.
  explicit PackedWeights(lossless::Image image) : image_(std::move(image)) {}

  /// Copies them to the current GPU. It synchronizes the stream, so any stream may use them next.
  PackedWeights(const lossless::Image& image, Stream stream);

  /// The image is already on that GPU. Without `limits`, it must be current when they are needed.
  PackedWeights(lossless::Image image, int gpu, const lossless::Gpu* limits = nullptr);

  const lossless::Image& image() const { return image_; }
  const lossless::Layout& layout() const { return image_.layout; }
  std::optional<int> gpu() const { return gpu_; }

  /// Of their GPU. On the host, those of a GPU without wgmma.
  const lossless::Gpu& limits() const;

  // These implement the public functions.
  std::vector<float> scales() const;
  void unpack(const Array& out, Stream stream) const;

 private:
  lossless::Image image_;  // its bytes are on `gpu_`, if that is set
  std::optional<int> gpu_;
  const lossless::Gpu* limits_ = nullptr;
};

/// Throws InputError if packed weights cannot have that shape.
void check_packable(std::int64_t rows, std::int64_t columns);

/// Throws if there is no GPU, or a graph is capturing the stream.
void check_can_wait(Stream stream);

/// Throws InputError unless `pack` takes them.
Matrix checked_matrix(const Array& weights, const std::optional<Array>& scales);

/// A contiguous array of f32. With a stream it may be in device memory.
std::vector<float> floats_of(const Array& array, std::optional<Stream> stream);

/// Packs on the host. With a stream, the input may also be in device memory.
lossless::Image pack_to_host(const Array& weights, std::optional<Stream> stream,
                             const PackOptions& options);

/// Onto the current GPU, which does the work if the weights lie there.
lossless::Image pack_to_gpu(const Array& weights, Stream stream, const PackOptions& options,
                            const lossless::Allocator& allocate);
lossless::Image pack_to_gpu(const Matrix& weights, const lossless::Scales& scales,
                            lossless::Compress compress, Stream stream,
                            const lossless::Allocator& allocate);

// These implement the public functions `pack` and `pack_on_host`.
std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options = {});
std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options = {});

}  // namespace perclock::internal
