#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/device_check.hpp"
#include "core/gpu_survey.hpp"
#include "device/cuda/cuda_device.hpp"

namespace perclock::internal {

/// Of one GPU, which must exist, or else of all that CUDA offers.
GpuSurvey survey_gpus(const std::optional<GpuId>& only, const std::vector<std::string>& command);

/// Runs the checks on each of its GPUs. The survey is then meant to be shared, so whatever names
/// the machine or its user is taken out.
void check_gpus(GpuSurvey& survey, const OnCheck& on_check);

}  // namespace perclock::internal
