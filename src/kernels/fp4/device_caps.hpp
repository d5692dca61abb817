#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/cuda/cublaslt.hpp"
#include "kernels/fp4/dispatch.hpp"
#include "kernels/gemm/sm90_wgmma.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {

/// One GPU's capabilities. It is immutable, and all weights on that GPU use the same one.
struct DeviceCaps {
  int device = 0;
  std::string arch;
  int sms = 0;
  std::map<Fp4Kind, WgmmaOccupancy> wgmma;
  std::shared_ptr<cublasLtContext> cublaslt_handle;
  std::map<Variant, NativeLaunch> native_kernels;
  UnavailableVariants unavailable;  ///< every variant that cannot run here
  std::set<Variant> failed;         ///< those that failed their self-check
};

/// Queries the current GPU. It does not self-check the native kernels.
DeviceCaps query_device_caps();

// We have no GPU that runs the native variants, so each runs a self-check on the user's.

/// Runs a W4A4 GEMM and returns its output bits. Accumulation is exact, so all variants must agree.
using SelfCheckRunner = std::function<std::vector<std::uint16_t>(Variant, const LinearProblem&)>;

SelfCheckRunner gpu_self_check_runner(const DeviceCaps& caps);

/// Disables each native kernel that throws or disagrees with `mma`, and warns about it.
DeviceCaps drop_failing_variants(DeviceCaps caps, const SelfCheckRunner& run_check,
                                 const std::function<void(const std::string&)>& warn);

/// Cached on first use. Native kernels are self-checked only once they are requested, so a faulting
/// one cannot harm callers that never use it. Warnings go to standard error.
std::shared_ptr<const DeviceCaps> current_device_caps(bool with_native_kernels);

}  // namespace perclock::internal
