#include "tools/devices/survey.hpp"

#include <cstdlib>

#include "base/cuda/cublaslt.hpp"
#include "bench/run/provenance.hpp"
#include "perclock/error.hpp"
#include "tools/devices/check.hpp"
#include "tools/devices/cublaslt_offers.hpp"

namespace perclock::internal {
namespace {

SurveyedGpu survey_gpu(int index, const std::vector<std::string>& command) {
  SurveyedGpu gpu{.index = index};
  try {
    const std::unique_ptr<Device> device = open_cuda_device(index);
    Environment environment = describe_environment(*device, command);
    gpu.environment = environment;
    device->start_telemetry();
    device->rest(0.1);
    gpu.telemetry = device->stop_telemetry();
    gpu.gemms = ask_cublaslt();
    environment.software["cublaslt"] = cublaslt_version();
    gpu.environment = environment;
  } catch (const DeviceError& error) {
    const Unknown unknown{error.what()};
    gpu.gemms = unknown;
    if (!gpu.environment) gpu = {index, unknown, unknown, unknown};
  }
  return gpu;
}

// An error may name a file.
std::string without_home(std::string text) {
  const char* const variable = std::getenv("HOME");
  const std::string_view home = variable != nullptr ? variable : "";
  for (std::size_t at = 0; home.size() > 1 && (at = text.find(home, at)) != std::string::npos;)
    text.replace(at++, home.size(), "~");
  return text;
}

}  // namespace

GpuSurvey survey_gpus(const std::optional<GpuId>& only, const std::vector<std::string>& command) {
  if (only) return {{survey_gpu(gpu_index(*only), command)}};
  const Known<int> count = count_gpus();
  if (!count) {
    return {.notes = {"There is no usable GPU: " + count.reason() +
                      ". measure and compare can time the CPU, with --device host."}};
  }
  GpuSurvey survey;
  for (int index = 0; index < *count; ++index) survey.gpus.push_back(survey_gpu(index, command));
  return survey;
}

void check_gpus(GpuSurvey& survey, const OnCheck& on_check) {
  const Unknown withheld{"it is left out of a file that is meant to be shared"};
  for (SurveyedGpu& gpu : survey.gpus) {
    gpu.checks = check_gpu(gpu, on_check);
    if (!gpu.gemms) gpu.gemms = Unknown{without_home(gpu.gemms.reason())};
    for (DeviceCheck& check : gpu.checks) check.detail = without_home(check.detail);
    if (!gpu.environment) continue;
    Environment shared = *gpu.environment;
    shared.hostname = "withheld";
    shared.command = {"perclock", "devices", "--check"};
    shared.device.uuid = shared.device.pci_bus_id = withheld;
    gpu.environment = shared;
  }
}

}  // namespace perclock::internal
