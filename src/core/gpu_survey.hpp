#pragma once

// What `perclock devices` found out.

#include <cstdint>
#include <string>
#include <vector>

#include "core/environment.hpp"
#include "core/known.hpp"
#include "core/telemetry.hpp"

namespace perclock::internal {

/// cuBLASLt's answer for one kind of GEMM.
struct GemmOffer {
  std::string dtype;
  std::string accumulate;
  std::string scaling;  ///< none, tensor, row, block, mxfp8 or nvfp4
  std::string layout;
  Known<int> algorithms;  ///< 0 if it is refused
};

enum class CheckOutcome : std::uint8_t { passed, failed, skipped };
constexpr auto names(CheckOutcome /*tag*/) { return name_list("passed", "failed", "skipped"); }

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

}  // namespace perclock::internal
