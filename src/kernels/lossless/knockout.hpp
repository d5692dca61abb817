#pragma once

#include <cstdint>

namespace perclock::internal::lossless {

/// A part of the fused kernel to leave out, to see what it costs. The output is then wrong.
enum class Knockout : std::uint8_t {
  none,
  loads,       ///< a warp loads one tile, and decodes it again and again
  exceptions,  ///< the side list is neither read nor applied
  conflicts,   ///< each lane reads the table in a bank of its own
  decoding,    ///< the planes go to the MMAs as they are
};

}  // namespace perclock::internal::lossless
