#pragma once

// Lossless matrices into a layer's image, and out of it. These work as their FP4 namesakes do.

#include <vector>

#include "kernels/moe/image.hpp"

namespace perclock::internal::experts {

/// A layer's, on the host. Its length is known only once every matrix is packed.
using SideList = std::vector<std::uint32_t>;

/// Throws InputError for a matrix that cannot be packed.
lossless::Kind kind_of(const moe::ExactMatrix& matrix);

void check_matrix(const Layout& layout, const Place& place, const moe::ExactMatrix& matrix);

/// It writes all but the exceptions, which it appends to `side`.
void pack_matrix(const Layout& layout, const Place& place, const moe::ExactMatrix& matrix,
                 SideList& side, std::optional<Stream> stream);

/// Joins what `pack_matrix` wrote at `first`, and the side list, into an image of `layout.bytes()`.
void finish_image(const Layout& layout, const std::byte* first, const SideList& side,
                  std::byte* image, std::optional<Stream> stream);

/// Both are contiguous. FP8 gets a scale for each row, or for each block.
void unpack_matrix(const Layout& layout, const Place& place, void* weights, float* scales,
                   std::optional<Stream> stream);

}  // namespace perclock::internal::experts
