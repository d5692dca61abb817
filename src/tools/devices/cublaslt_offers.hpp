#pragma once

#include <vector>

#include "tools/devices/survey.hpp"

namespace perclock::internal {

/// Asks cuBLASLt's heuristics for a 4096³ GEMM of every type, scaling and layout, on the current
/// GPU. It runs none. Throws DeviceError if the library is missing.
std::vector<GemmOffer> ask_cublaslt();

}  // namespace perclock::internal
