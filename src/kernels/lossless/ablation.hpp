#pragma once

#include <cstdint>

namespace perclock::internal::lossless {

/// A part of the fused kernel to leave out, to see what it costs. The output is then wrong.
enum class Ablation : std::uint8_t {
  none,
  loads,       ///< a warp loads one tile, and decodes it repeatedly
  exceptions,  ///< the side list is neither read nor applied
  conflicts,   ///< table lookups have no bank conflicts
  decoding,    ///< the stored planes go to the MMAs undecoded
};

}  // namespace perclock::internal::lossless
