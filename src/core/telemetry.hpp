#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

/// What NVML said at one moment. It explains a result, and is never its denominator.
struct TelemetrySample {
  double time_s = 0;  ///< on the windows' time axis
  std::optional<double> sm_clock_hz;
  std::optional<double> memory_clock_hz;
  std::optional<double> power_w;
  std::optional<double> energy_j;  ///< a counter that steps about every 100 ms
  std::optional<double> temperature_c;
  std::optional<std::uint64_t> event_reasons;  ///< NVML's bit mask
  std::optional<int> other_processes;          ///< read less often than the rest
};

struct Telemetry {
  double interval_s = 0;
  bool board_wide = false;  ///< under MIG the figures cover the whole board, not the instance
  std::vector<TelemetrySample> samples;
  std::map<std::string, std::string> unknown;  ///< why a field could not be read, by its name
};

}  // namespace perclock::internal
