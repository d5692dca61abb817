#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

#include "perclock/error.hpp"

namespace perclock::internal {

/// Throws DeviceError unless the call succeeded. `doing` completes "CUDA failed while ...".
inline void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would be blamed for it
  throw DeviceError("CUDA failed while " + std::string(doing) + ": " + cudaGetErrorString(status) +
                    " (" + cudaGetErrorName(status) + ")");
}

}  // namespace perclock::internal
