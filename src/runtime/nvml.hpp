#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/known.hpp"
#include "runtime/shared_library.hpp"

struct nvmlDevice_st;

namespace perclock::internal {

/// One GPU as NVML sees it. It only reads. Any field can be unsupported on its own (GeForce, WSL,
/// MIG), so each gives a value or NVML's reason.
class NvmlGpu {
 public:
  /// Finds the GPU by UUID, or else by PCI id, which is how a MIG instance finds its board.
  /// NVML numbers GPUs differently from CUDA, so an index would find the wrong one.
  /// Throws DeviceError if NVML is missing or does not know the GPU.
  NvmlGpu(const std::string& uuid, const std::string& pci_bus_id,
          const std::string& library_file = "libnvidia-ml.so.1");

  Known<std::string> driver_version() const;
  bool is_partitioned() const;  ///< whether MIG is on
  Known<double> power_limit_w() const;
  Known<std::vector<int>> lockable_clocks_mhz() const;

  Known<double> sm_clock_hz() const;
  Known<double> memory_clock_hz() const;
  Known<double> power_w() const;
  Known<double> energy_j() const;
  Known<double> temperature_c() const;
  Known<std::uint64_t> event_reasons() const;

  /// Processes besides the caller, which must hold a context on the GPU.
  Known<int> other_processes() const;

 private:
  struct Shutdown {
    void operator()(const SharedLibrary* library) const;
  };

  std::unique_ptr<const SharedLibrary, Shutdown> library_;
  nvmlDevice_st* device_ = nullptr;
};

}  // namespace perclock::internal
