#pragma once

// What `perclock devices` found out.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/device/cuda/cuda_device.hpp"
#include "bench/model/enums.hpp"
#include "bench/model/environment.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

/// cuBLASLt's answer for one kind of GEMM.
struct GemmOffer {
  std::string dtype;
  std::string accumulate;
  std::string scaling;  ///< none, tensor, row, block, mxfp8 or nvfp4
  std::string layout;
  Known<int> algorithms;  ///< 0 if it is refused
};

PERCLOCK_ENUM(CheckOutcome, passed, failed, skipped)

/// One line of `devices --check`.
struct DeviceCheck {
  std::string name;
  CheckOutcome outcome = CheckOutcome::skipped;
  std::string detail;  ///< what was seen, or why it did not run
};

struct SurveyedGpu {
  int index = 0;
  Known<Environment> environment;  ///< or why the GPU cannot be used
  Known<Telemetry> telemetry;      ///< a moment of it
  Known<std::vector<GemmOffer>> gemms;
  std::vector<DeviceCheck> checks;  ///< empty unless they were asked for
};

struct GpuSurvey {
  std::vector<SurveyedGpu> gpus;
  std::vector<std::string> notes;
};

/// Of one GPU, which must exist, or else of all that CUDA offers.
GpuSurvey survey_gpus(const std::optional<GpuId>& only, const std::vector<std::string>& command);

/// Is told the name of each check as it starts.
using OnCheck = std::function<void(const std::string&)>;

/// Runs the checks on each of its GPUs. The survey is then meant to be shared, so whatever names
/// the machine or its user is taken out.
void check_gpus(GpuSurvey& survey, const OnCheck& on_check);

inline constexpr std::string_view devices_schema = "perclock-devices/1";

Listing listing_of(const GpuSurvey& survey);
std::string to_json(const GpuSurvey& survey, const std::vector<std::string>& summary);
Listing read_devices_file(const JsonNode& file);

}  // namespace perclock::internal
