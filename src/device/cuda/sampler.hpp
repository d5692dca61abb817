#pragma once

#include <stop_token>
#include <thread>

#include "core/telemetry.hpp"
#include "device/stopwatch.hpp"
#include "runtime/nvml.hpp"

namespace perclock::internal {

/// Samples NVML on a thread of its own, from construction until stop().
class Sampler {
 public:
  Sampler(const NvmlGpu& gpu, const Stopwatch& stopwatch);

  /// Holds at least the samples taken at the start and at the end.
  Telemetry stop();

 private:
  void sample_until(const std::stop_token& stop);
  void sample(bool with_processes);

  const NvmlGpu& gpu_;
  Stopwatch stopwatch_;
  Telemetry telemetry_;
  std::jthread thread_;  // last, so that it ends before the rest is destroyed
};

}  // namespace perclock::internal
