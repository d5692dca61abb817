#pragma once

// Packed weights in the host's memory. A GPU takes the same bytes.

#include <cstddef>
#include <memory>

#include "formats/lossless/scales.hpp"
#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

struct Image {
  Layout layout;
  std::shared_ptr<std::byte> bytes;
  bool has_nans = false;  ///< only plain E4M3 is searched for them
};

/// A view with the same layout, of memory that the caller keeps alive.
inline Image borrowed(const Image& like, std::byte* bytes) {
  return {like.layout, {std::shared_ptr<void>(), bytes}, like.has_nans};
}

/// Uninitialised, so pages that are never written cost nothing.
std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes);

/// When weights are coded. The kernels of an expert layer take no plain ones.
enum class Compress : std::uint8_t { never, if_smaller, always };

/// The coded layout with that side-list length, or else the plain one.
Layout layout_for(Layout layout, std::size_t side_words, Compress compress = Compress::if_smaller);

/// Of these weights, uncompressed.
Layout plain_layout(const Matrix& weights, const Scales& scales);

/// `weights` is bf16 or e4m3. It uses up to 16 cores.
Image pack_image(const Matrix& weights, const Scales& scales,
                 Compress compress = Compress::if_smaller);

/// Writes the weights, row-major. `side` is for a side list that lies outside the image.
void unpack_image(const Layout& layout, const std::byte* bytes, void* out,
                  const std::uint32_t* side = nullptr);

}  // namespace perclock::internal::lossless
