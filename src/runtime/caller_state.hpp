#pragma once

// perclock shares its process with the caller's CUDA code, which must find things as it left them.

struct CUctx_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace perclock::internal {

/// The GPU of the calling thread's context, or 0 if it has none.
int current_gpu();

/// Tells the calling thread's context from every other, past ones included.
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

/// A framework has its own copy of CUDA's runtime. After a capture has failed, that copy would
/// blame the framework's next launch.
void clear_callers_cuda_error();

}  // namespace perclock::internal
