#pragma once

// Packs weights onto the current GPU.

#include <functional>

#include "formats/lossless/image.hpp"

namespace perclock::internal::lossless {

/// Gives the GPU's memory for an image that has no bytes yet.
using Allocator = std::function<std::shared_ptr<std::byte>(const Image&)>;

// Both synchronize the stream, so any stream may use the result.

/// Copies an image of the host's.
Image upload(Image image, const Allocator& allocate, Stream stream);

/// The weights lie on the GPU, and their scales on the host. It allocates nothing, and has no
/// bytes, if they are to stay plain.
Image code_on_gpu(const Matrix& weights, const Scales& scales, Compress compress,
                  const Allocator& allocate, Stream stream);

}  // namespace perclock::internal::lossless
