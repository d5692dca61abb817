#pragma once

// Reads a weight that has no fault. Each throws InputError if a scale is unsound.

#include <cstdint>
#include <vector>

#include "formats/weights.hpp"

namespace perclock::internal {

/// Row-major, and rounded as the library that wrote it would round them.
std::vector<float> decode_weight(const Weight& weight);

struct Nvfp4Weight {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;  ///< row-major
  std::vector<float> global_scales;  ///< multipliers: one, or one for each row
};

/// NVFP4 keeps its bytes. MXFP4 keeps its values, if its scales lie within a factor of 2^17. Any
/// other weight is decoded and quantized.
Nvfp4Weight load_as_nvfp4(const Weight& weight);

}  // namespace perclock::internal
