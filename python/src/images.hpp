#pragma once

// Packed weights in an array of bytes that a framework owns, and may move, copy or swap at will.
// So the host keeps nothing that depends on their values. What it must know to launch a kernel is
// in the array's length: a multiple of 16 that holds the image, plus four bits of flags.

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "addresses.hpp"
#include "formats/lossless/image.hpp"
#include "kernels/fp4/image.hpp"

namespace perclock::internal {

/// N, K and the array's length.
using ImageShape = std::tuple<std::int64_t, std::int64_t, std::size_t>;

std::size_t length_of(const packed::Layout& layout);
std::size_t length_of(const lossless::Image& image);

// Both throw InputError if no weights of that shape have that length.
packed::Image fp4_image(std::string_view format, const ImageShape& shape, Address bytes = 0);
lossless::Image lossless_image(const ImageShape& shape, Address bytes = 0);

}  // namespace perclock::internal
