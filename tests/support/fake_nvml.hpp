#pragma once

// The state behind a stand-in for libnvidia-ml, which tests load in place of the driver's.

#include <array>
#include <atomic>
#include <set>
#include <string>
#include <vector>

namespace perclock::internal {

inline constexpr const char* fake_nvml_file = "libfake_nvml.so";

struct FakeNvml {
  struct Gpu {
    std::string uuid;
    std::string pci_bus_id;
    unsigned sm_clock_mhz = 0;
    bool mig = false;
    std::vector<unsigned> compute_pids{4242};
    std::vector<unsigned> graphics_pids;
  };

  std::array<Gpu, 2> gpus{
      {{"GPU-aaaa", "00000000:0a:00.0", 1410}, {"GPU-bbbb", "00000000:0b:00.0", 1980}}};
  std::set<std::string> unsupported;  ///< names of functions
  int open_sessions = 0;
};

FakeNvml& fake_nvml();

/// How often the energy counter was read. Each read adds one joule.
std::atomic<int>& fake_nvml_energy_reads();

}  // namespace perclock::internal
