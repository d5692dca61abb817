#pragma once

#include <cuda_runtime_api.h>

namespace perclock::internal {

/// Null if there is no driver, or it lacks the function.
template <class Function>
Function* driver_function(const char* name, unsigned first_version = 4000) {
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion(name, &address, first_version, cudaEnableDefault, nullptr);
  cudaGetLastError();
  return reinterpret_cast<Function*>(address);
}

}  // namespace perclock::internal
