#pragma once

// MXFP4 and MXFP8 on the CPU: 32 elements along a row share a scale that is a power of two.

#include <cstdint>
#include <vector>

#include "formats/matrix.hpp"
#include "formats/scale_grid.hpp"

namespace perclock::internal {

inline constexpr int mx_block = 32;

enum class MxElement : std::uint8_t { e2m1, e4m3 };

struct MxMatrix {
  MxElement element = MxElement::e2m1;
  ScaleGrid grid;
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;  ///< E8M0
};

/// The scale is the least under which nothing saturates, as in ModelOpt; the OCP's rule rounds it
/// down. A block that holds a NaN or an infinity gets the NaN scale.
MxMatrix quantize_mx(const Matrix& input, MxElement element, ScaleLayout layout);

std::vector<float> dequantize_mx(const MxMatrix& input);

}  // namespace perclock::internal
