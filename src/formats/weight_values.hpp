#pragma once

// Reads a weight that has no fault. Each throws InputError if a scale is invalid.

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/weights.hpp"

namespace perclock::internal {

/// The effective weights, with any pre_quant_scale folded in. Row-major, and rounded as the library
/// that wrote them would round them.
std::vector<float> decode_weight(const Weight& weight);

/// Of a tensor of floats. Bytes are read as E8M0.
std::vector<float> read_values(const StoredTensor& tensor);

struct Nvfp4Weight {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;    ///< row-major
  std::vector<float> global_scales;    ///< multipliers: one, or one for each row
  std::vector<float> pre_quant_scale;  ///< none, or a multiplier for each column
};

/// FP4 keeps its values wherever NVFP4 can hold them. Any other weight is quantized if `quantize`
/// is true, and refused if it is false. Left open, it is true only for a weight that is not FP4, in
/// a checkpoint without NVFP4: there the call can mean nothing else.
Nvfp4Weight load_as_nvfp4(const Checkpoint& checkpoint, const Weight& weight,
                          std::optional<bool> quantize);

struct Mxfp4Weight {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;  ///< row-major
};

/// MXFP4 keeps its bytes. Any other weight is quantized if `quantize` is true, and refused if it is
/// false. Left open, it is true only for a weight that is not FP4, in a checkpoint without FP4.
Mxfp4Weight load_as_mxfp4(const Checkpoint& checkpoint, const Weight& weight,
                          std::optional<bool> quantize);

bool holds_nvfp4(const Checkpoint& checkpoint);

}  // namespace perclock::internal
