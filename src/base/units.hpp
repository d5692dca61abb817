#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#ifdef __CUDACC__
#define PERCLOCK_HOST_DEVICE __host__ __device__
#else
#define PERCLOCK_HOST_DEVICE
#endif

namespace perclock::internal {

// Parsers throw InputError with the cause alone; the caller adds which flag or key it was.

double parse_number(std::string_view text);
std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);
double parse_seconds(std::string_view text);       ///< "300ms", "2s", "1.5min"; a bare number is s
double parse_percent(std::string_view text);       ///< "0.5%" gives 0.005
std::uint64_t parse_bytes(std::string_view text);  ///< "4096", "1GB" (10^9), "32MiB" (2^20)

/// The shortest text that parse_bytes reads back exactly.
std::string exact_bytes(std::uint64_t bytes);

/// With an SI prefix: (1.674e-3, "s") gives "1.674 ms".
std::string format_si(double value, std::string_view unit, int digits = 4);
std::string format_mhz(double hz);

/// A fraction as a percentage, with a second decimal where it is small: "18.7%", "0.04%".
std::string format_percent(double fraction);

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
