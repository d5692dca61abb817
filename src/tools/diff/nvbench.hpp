#pragma once

// What perclock takes from a file of nvbench's. docs/guides/moving.md says what such a file lacks.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/model/enums.hpp"
#include "bench/model/environment.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

/// Single calls after a flush of L2; calls back to back; or a benchmark that uses no GPU.
PERCLOCK_ENUM(NvbenchTime, cold, batch, cpu)

struct NvbenchFigure {
  double mean_s = 0;
  std::uint64_t samples = 0;
  std::optional<double> noise;  ///< the samples' standard deviation over their mean
  std::optional<double> clock_hz;
  std::optional<double> bytes_per_s;
  std::optional<double> items_per_s;
};

/// One benchmark, at one value of each of its axes, on one device.
struct NvbenchState {
  std::string name;
  DeviceInfo device;
  std::map<NvbenchTime, NvbenchFigure> figures;
  std::optional<std::string> skipped;  ///< the benchmark's own reason
  std::optional<std::string> failure;
};

struct NvbenchRun {
  std::vector<std::string> command;
  std::vector<std::string> device_names;  ///< of the models that it used
  std::vector<NvbenchState> states;
};

/// Of what nvbench's --json writes.
NvbenchRun read_nvbench_run(const JsonNode& file);

Listing listing_of(const NvbenchRun& run);

}  // namespace perclock::internal
