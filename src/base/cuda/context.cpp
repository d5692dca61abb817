#include "base/cuda/context.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include "base/cuda/runtime.hpp"

namespace perclock::internal {

int current_gpu() {
  int index = 0;
  if (cudaGetDevice(&index) == cudaSuccess) return index;
  cudaGetLastError();
  return 0;
}

unsigned long long current_context_id() {
  // A context that has been reset comes back at the runtime's next real call.
  cudaStreamCaptureStatus status{};
  cudaStreamIsCapturing(cudaStreamPerThread, &status);
  static const auto get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId", 12000);
  unsigned long long id = 0;
  if (get_id == nullptr || get_id(nullptr, &id) != CUDA_SUCCESS) {
    throw DeviceError("the GPU's context is not usable");
  }
  return id;
}

GpuSelection::GpuSelection(int index) {
  static const auto get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  if (get_context != nullptr) get_context(&previous_);
  // The caller's context may not be the GPU's primary one, and its kernels are loaded there.
  if (previous_ != nullptr && current_gpu() == index) return;
  check_cuda(cudaSetDevice(index), "opening the GPU");
}

GpuSelection::~GpuSelection() {
  static const auto set_context = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (previous_ != nullptr && set_context != nullptr) set_context(previous_);
}

void clear_callers_cuda_error() {
  for (const char* const file : {"libcudart.so.13", "libcudart.so.12"}) {
    void* const library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) continue;
    if (void* const clear = dlsym(library, "cudaGetLastError")) {
      reinterpret_cast<decltype(&cudaGetLastError)>(clear)();
    }
    dlclose(library);
  }
}

}  // namespace perclock::internal
