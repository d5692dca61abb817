#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/gpu_survey.hpp"
#include "device/device.hpp"

namespace perclock::internal {

/// Runs each workload once on poisoned outputs, and holds those against the host's reference.
DeviceCheck check_workloads(Device& device, std::string name,
                            const std::vector<std::string>& workloads);

/// Is told the name of each check as it starts.
using OnCheck = std::function<void(const std::string&)>;

/// The timer and every kernel, on a GPU that has been surveyed.
std::vector<DeviceCheck> check_gpu(const SurveyedGpu& gpu, const OnCheck& on_check);

}  // namespace perclock::internal
