#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/cuda/shared_library.hpp"
#include "base/known.hpp"
#include "base/stopwatch.hpp"
#include "bench/model/environment.hpp"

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

/// Samples NVML on a thread of its own, from construction until stop().
class Sampler {
 public:
  Sampler(const NvmlGpu& gpu, const Stopwatch& stopwatch);

  std::vector<TelemetrySample> samples_since(double time_s) const;

  /// Holds at least the samples taken at the start and at the end.
  Telemetry stop();

 private:
  void sample_until(const std::stop_token& stop);
  void sample(bool with_processes);

  const NvmlGpu& gpu_;
  Stopwatch stopwatch_;
  Telemetry telemetry_;
  mutable std::mutex samples_mutex_;  // for other threads, while this one adds to them
  std::jthread thread_;               // last, so that it ends before the rest is destroyed
};

}  // namespace perclock::internal
