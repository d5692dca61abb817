#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define PERCLOCK_HOST_DEVICE __host__ __device__
#else
#define PERCLOCK_HOST_DEVICE
#endif

namespace perclock::internal {

/// Within this bound no size in bytes overflows, in any type. Errors spell it 2^48.
inline constexpr std::uint64_t most_array_elements = std::uint64_t{1} << 48U;

PERCLOCK_HOST_DEVICE constexpr std::size_t divide_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step;
}

PERCLOCK_HOST_DEVICE constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return divide_up(value, step) * step;
}

}  // namespace perclock::internal

#undef PERCLOCK_HOST_DEVICE
