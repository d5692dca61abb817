#pragma once

// Packed weights in the host's memory. A GPU takes the same bytes.

#include <cstddef>
#include <memory>
#include <span>

#include "formats/lossless/layout.hpp"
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

/// How many scales must be stored: one if all are equal, or else `count`.
int count_scales(std::span<const std::byte> scales, int count);

/// The coded layout with that side-list length, or the plain one if coding saves nothing.
Layout smaller_layout(Layout layout, std::size_t side_words);

/// Of these weights, uncompressed.
Layout plain_layout(const Matrix& weights, const float* scales);

/// `weights` is bf16, or e4m3 with a scale for each row. It uses up to 16 cores.
Image pack_image(const Matrix& weights, const float* scales);
Image plain_image(const Matrix& weights, const float* scales);

/// Writes the weights, row-major.
void unpack_image(const Layout& layout, const std::byte* bytes, void* out);

}  // namespace perclock::internal::lossless
