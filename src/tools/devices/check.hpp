#pragma once

#include <string>
#include <vector>

#include "bench/device/device.hpp"
#include "tools/devices/survey.hpp"

namespace perclock::internal {

/// Runs each workload once on poisoned outputs, and compares those with the host's reference.
DeviceCheck check_workloads(Device& device, std::string name,
                            const std::vector<std::string>& workloads);

/// The timer and every kernel, on a GPU that has been surveyed.
std::vector<DeviceCheck> check_gpu(const SurveyedGpu& gpu, const OnCheck& on_check);

}  // namespace perclock::internal
