#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formats/lossless/image.hpp"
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

  /// The image is already on that GPU.
  PackedWeights(lossless::Image image, int gpu);

  const lossless::Image& image() const { return image_; }
  const lossless::Layout& layout() const { return image_.layout; }
  std::optional<int> gpu() const { return gpu_; }
  int sms() const { return sms_; }

  // These implement the public functions.
  std::vector<float> scales() const;
  void unpack(const Array& out, Stream stream) const;

 private:
  lossless::Image image_;  // its bytes are on `gpu_`, if that is set
  std::optional<int> gpu_;
  int sms_ = 0;
};

/// Throws InputError if packed weights cannot have that shape.
void check_packable(std::int64_t rows, std::int64_t columns);

/// Packs on the host. With a stream, the input may also be in device memory.
lossless::Image pack_to_host(const Array& weights, std::optional<Stream> stream,
                             const PackOptions& options);

/// Initialises the current GPU for `linear`, whose first call may be under stream capture.
void ready_lossless_gpu();

// These implement the public functions `pack` and `pack_on_host`.
std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options = {});
std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options = {});

}  // namespace perclock::internal
