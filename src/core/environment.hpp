#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/known.hpp"
#include "core/names.hpp"

namespace perclock::internal {

enum class DeviceKind : std::uint8_t { cuda, host };
constexpr auto names(DeviceKind /*tag*/) { return name_list("cuda", "host"); }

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

}  // namespace perclock::internal
