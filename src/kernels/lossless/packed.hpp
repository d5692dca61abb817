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
  /// They stay on the host.
  explicit PackedWeights(lossless::Image image) : image_(std::move(image)) {}

  /// They are copied to the current GPU. It waits for the stream, so any other may use them next.
  PackedWeights(const lossless::Image& image, Stream stream);

  /// They lie on that GPU already.
  PackedWeights(lossless::Image image, int gpu);

  const lossless::Image& image() const { return image_; }
  const lossless::Layout& layout() const { return image_.layout; }
  std::optional<int> gpu() const { return gpu_; }
  int sms() const { return sms_; }

  // As the public functions.
  std::vector<float> scales() const;
  void unpack(const Array& out, Stream stream) const;

 private:
  lossless::Image image_;  // its bytes lie on the GPU, if there is one
  std::optional<int> gpu_;
  int sms_ = 0;
};

/// Throws InputError if packed weights cannot have that shape.
void check_packable(std::int64_t rows, std::int64_t columns);

/// Packs on the host, from there or, given a stream, from either side.
lossless::Image pack_to_host(const Array& weights, std::optional<Stream> stream,
                             const PackOptions& options);

/// Readies the current GPU for `linear`, whose first call may come in a capture.
void ready_lossless_gpu();

// As the public functions `pack` and `pack_on_host`.
std::shared_ptr<const PackedWeights> pack_weights(const Array& weights, Stream stream,
                                                  const PackOptions& options = {});
std::shared_ptr<const PackedWeights> pack_weights_on_host(const Array& weights,
                                                          const PackOptions& options = {});

}  // namespace perclock::internal
