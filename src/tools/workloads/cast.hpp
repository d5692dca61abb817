#pragma once

#include <cstddef>

#include "perclock/types.hpp"

namespace perclock::internal {

/// `elements` is a multiple of 8, and both buffers are aligned to 16 bytes.
void launch_bf16_to_f16(Stream stream, const void* from, void* to, std::size_t elements);

}  // namespace perclock::internal
