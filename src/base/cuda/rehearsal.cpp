#include "base/cuda/rehearsal.hpp"

#include "base/cuda/runtime.hpp"

namespace perclock::internal {

GpuLimits limits_of(int gpu) {
  if (is_rehearsal()) return rehearsed_limits;
  const auto read = [gpu](cudaDeviceAttr attribute) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, attribute, gpu), "reading a GPU's limits");
    return value;
  };
  return {10 * read(cudaDevAttrComputeCapabilityMajor) + read(cudaDevAttrComputeCapabilityMinor),
          read(cudaDevAttrMultiProcessorCount), read(cudaDevAttrMaxSharedMemoryPerMultiprocessor)};
}

}  // namespace perclock::internal
