#pragma once

// With PERCLOCK_REHEARSE=1, a newer card emulates the limits of an older one, for tests.
// docs/reference/hardware.md says what that covers.

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace perclock::internal {

/// The limits that kernel selection and planning depend on.
struct GpuLimits {
  int compute_capability = 0;  ///< as in sm_90
  int sms = 0;
  int shared_bytes_per_sm = 0;
};

// From NVIDIA's GA102 whitepaper and the CUDA programming guide. A block gets 99 KB of the 100.
inline constexpr const char* rehearsed_card = "RTX 3070";
inline constexpr GpuLimits rehearsed_limits{86, 46, 100 << 10};
inline constexpr std::int64_t rehearsed_timer_step_ns = 1024;

inline bool is_rehearsal() {
  const char* const value = std::getenv("PERCLOCK_REHEARSE");
  return value != nullptr && std::string_view(value) == "1";
}

/// The GPU's own limits, or the emulated ones.
GpuLimits limits_of(int gpu);

}  // namespace perclock::internal
