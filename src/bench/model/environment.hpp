#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/model/enums.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(DeviceKind, cuda, host)

struct DeviceInfo {
  DeviceKind kind = DeviceKind::host;
  std::string name;
  Known<std::string> uuid;
  Known<std::string> pci_bus_id;
  Known<int> compute_capability;  ///< 90 for sm_90
  Known<int> sm_count;
  std::uint64_t memory_bytes = 0;
  std::uint64_t cache_bytes = 0;   ///< L2 on a GPU, the last level on the host
  Known<double> dram_bytes_per_s;  ///< nominal, from the memory's clock and bus width
  Known<std::string> cycle_counter;
  double timer_step_s = 0;
  Known<double> power_limit_w;
  Known<double> start_temperature_c;
  Known<std::vector<int>> lockable_clocks_mhz;
};

inline constexpr std::string_view all_devices_launcher = "--device all";

/// One process of several that were started together.
struct Rank {
  std::string launcher;
  int index = 0;
  int local_index = 0;  ///< on its machine
  int count = 1;
};

struct Environment {
  DeviceInfo device;
  std::map<std::string, std::string> software;  ///< versions, by name
  Known<std::string> revision;                  ///< of perclock's own source
  std::vector<std::string> command;
  std::string started;  ///< ISO 8601, UTC
  std::string hostname;
  std::optional<Rank> rank;
};

/// One NVML sample. It explains a result, and is never used to compute cycles.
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
