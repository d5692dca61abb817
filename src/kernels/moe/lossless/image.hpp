#pragma once

// Lossless matrices into a layer's image, and out of it. These work as their FP4 namesakes do.

#include <vector>

#include "kernels/moe/image.hpp"

namespace perclock::internal::experts {

/// A layer's, on the host. Its length is known only once every matrix is packed.
using SideList = std::vector<std::uint32_t>;

/// Throws InputError for a matrix that cannot be packed.
lossless::Kind kind_of(const moe::LosslessMatrix& matrix);

void check_matrix(const Layout& layout, const Place& place, const moe::LosslessMatrix& matrix);

/// It writes all but the exceptions, which it appends to `side`.
void pack_matrix(const Layout& layout, const Place& place, const moe::LosslessMatrix& matrix,
                 SideList& side, std::optional<Stream> stream);

/// Joins what `pack_matrix` wrote at `first`, and the side list, into an image of `layout.bytes()`.
void finish_image(const Layout& layout, const std::byte* first, const SideList& side,
                  std::byte* image, std::optional<Stream> stream);

/// In the image's own order, and without scales. It only enqueues, so a graph can capture it.
void unpack_rows(const Layout& layout, const Place& place, void* out, std::optional<Stream> stream);

}  // namespace perclock::internal::experts
