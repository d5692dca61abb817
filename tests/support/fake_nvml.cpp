#include "support/fake_nvml.hpp"

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <algorithm>
#include <cstdio>
#include <span>

using perclock::internal::fake_nvml;
using perclock::internal::FakeNvml;

FakeNvml& perclock::internal::fake_nvml() {
  static FakeNvml state;
  return state;
}

std::atomic<int>& perclock::internal::fake_nvml_energy_reads() {
  static std::atomic<int> reads;
  return reads;
}

namespace {

const FakeNvml::Gpu& gpu_of(nvmlDevice_t device) {
  return *reinterpret_cast<FakeNvml::Gpu*>(device);
}

nvmlReturn_t status_of(const char* function) {
  return fake_nvml().unsupported.contains(function) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

template <class T, class Value>
nvmlReturn_t answer(const char* function, T* out, Value value) {
  if (status_of(function) == NVML_SUCCESS) *out = value;
  return status_of(function);
}

nvmlReturn_t find_gpu(std::string FakeNvml::Gpu::* key, const char* wanted, nvmlDevice_t* device) {
  auto* const found = std::ranges::find(fake_nvml().gpus, wanted, key);
  if (found == fake_nvml().gpus.end()) return NVML_ERROR_NOT_FOUND;
  *device = reinterpret_cast<nvmlDevice_t>(found);
  return NVML_SUCCESS;
}

nvmlReturn_t list(const char* function, const std::vector<unsigned>& pids, unsigned* count,
                  nvmlProcessInfo_t* infos) {
  for (std::size_t i = 0; i < pids.size(); ++i) infos[i] = {.pid = pids[i]};
  return answer(function, count, static_cast<unsigned>(pids.size()));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() {
  return answer(__func__, &fake_nvml().open_sessions, fake_nvml().open_sessions + 1);
}

nvmlReturn_t nvmlShutdown() {
  return answer(__func__, &fake_nvml().open_sessions, fake_nvml().open_sessions - 1);
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_NOT_SUPPORTED ? "Not Supported" : "Not Found";
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return find_gpu(&FakeNvml::Gpu::uuid, uuid, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  return find_gpu(&FakeNvml::Gpu::pci_bus_id, id, device);
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  std::snprintf(version, length, "580.0");
  return status_of(__func__);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  *pending = NVML_DEVICE_MIG_DISABLE;
  return answer(__func__, current, gpu_of(device).mig ? NVML_DEVICE_MIG_ENABLE : 0);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t /*device*/, unsigned* milliwatts) {
  return answer(__func__, milliwatts, 700'000);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  return answer(__func__, mhz, type == NVML_CLOCK_SM ? gpu_of(device).sm_clock_mhz : 2619);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t /*device*/, int count,
                                      nvmlFieldValue_t* values) {
  for (nvmlFieldValue_t& field : std::span(values, count)) {
    field.value.uiVal = 650'500;
    field.nvmlReturn = field.fieldId == 186 ? status_of(__func__) : NVML_ERROR_NOT_SUPPORTED;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t /*device*/, unsigned* milliwatts) {
  return answer(__func__, milliwatts, 600'000);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t /*device*/,
                                                 unsigned long long* millijoules) {
  return answer(__func__, millijoules, 1000ULL * ++perclock::internal::fake_nvml_energy_reads());
}

// Like a driver from before nvmlDeviceGetTemperatureV, which this library leaves out.
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t /*device*/, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* degrees) {
  return answer(__func__, degrees, 41);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t /*device*/,
                                                    unsigned long long* reasons) {
  return answer(__func__, reasons, nvmlClocksEventReasonSwPowerCap);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return list(__func__, gpu_of(device).compute_pids, count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* infos) {
  return list(__func__, gpu_of(device).graphics_pids, count, infos);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
