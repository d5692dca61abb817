#pragma once

// perclock shares its process with the caller's CUDA code, which must find things as it left them.

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

struct CUctx_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace perclock::internal {

/// The GPU of the calling thread's context, or 0 if it has none.
int current_gpu();

/// Identifies the calling thread's context. No other context, past or present, has this id.
unsigned long long current_context_id();

/// Makes a GPU the calling thread's current one, and at its end gives the thread its context back.
class GpuSelection {
 public:
  explicit GpuSelection(int index);
  GpuSelection(const GpuSelection&) = delete;
  GpuSelection& operator=(const GpuSelection&) = delete;
  ~GpuSelection();

 private:
  CUctx_st* previous_ = nullptr;
};

/// A framework has its own copy of the CUDA runtime. After a failed capture, that copy would report
/// the error at the framework's next launch.
void clear_callers_cuda_error();

/// Null if there is no driver, or it lacks the function.
template <class Function>
Function* driver_function(const char* name, unsigned first_version = 4000) {
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion(name, &address, first_version, cudaEnableDefault, nullptr);
  cudaGetLastError();
  return reinterpret_cast<Function*>(address);
}

/// What `make` returned when it was first called in the current CUDA context. Each lambda has a
/// table of its own. Handles, streams and a kernel's attributes all belong to one context.
template <class Make>
const auto& once_per_context(Make make) {
  static std::mutex mutex;
  // Never destroyed: by then cuBLASLt and the driver may be gone.
  static auto& values = *new std::map<unsigned long long, decltype(make())>;
  const unsigned long long context = current_context_id();
  const std::scoped_lock lock(mutex);
  const auto found = values.find(context);
  return found != values.end() ? found->second : values.emplace(context, make()).first->second;
}

}  // namespace perclock::internal
