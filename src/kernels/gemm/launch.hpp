#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>
#include <span>

#include "perclock/types.hpp"

namespace perclock::internal {

/// Unless it is never a dependent launch, the kernel must call `ptx::wait_for_previous_grid`.
struct GemmLaunch {
  const char* what;  ///< for errors
  const void* kernel;
  dim3 blocks;
  int threads;
  std::size_t shared_bytes = 0;
  int cluster = 1;
};

cudaLaunchAttribute cluster_of(unsigned blocks);

/// `dependent` is as `dependent_launch` in nvfp4::LinearOptions.
void launch_gemm(const GemmLaunch& launch, std::span<void*> arguments,
                 std::optional<bool> dependent, Stream stream);

}  // namespace perclock::internal
