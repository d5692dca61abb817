// Drivers older than the header have only the deprecated temperature call.

#include "bench/device/cuda/nvml.hpp"

#include <nvml.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "perclock/error.hpp"

#define NVML_NO_UNVERSIONED_FUNC_DEFS

// The name of an NVML function, and the function itself, or null if the driver lacks it.
#define NVML_FUNCTION(library, function) \
  NvmlFunction<decltype(function)> { (library), #function }

namespace perclock::internal {
namespace {

template <class Function>
struct NvmlFunction {
  const SharedLibrary& library;
  const char* name;

  template <class... Arguments>
  nvmlReturn_t operator()(Arguments... arguments) const {
    auto* const function = library.find<Function>(name);
    return function != nullptr ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }

  Unknown failure(nvmlReturn_t status) const {
    const auto describe = library.require<decltype(nvmlErrorString)>("nvmlErrorString");
    return {std::string(name) + ": " + describe(status)};
  }

  // For a function whose last argument receives a number.
  template <class Raw, class... Arguments>
  Known<Raw> read(Arguments... arguments) const {
    Raw raw{};
    const nvmlReturn_t status = (*this)(arguments..., &raw);
    if (status != NVML_SUCCESS) return failure(status);
    return raw;
  }

  // For a function whose last arguments are a buffer and its size.
  template <class... Arguments>
  Known<std::string> read_text(Arguments... arguments) const {
    std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text{};
    const nvmlReturn_t status = (*this)(arguments..., text.data(), unsigned{text.size()});
    if (status != NVML_SUCCESS) return failure(status);
    return std::string(text.data());
  }

  // For a function whose last arguments are a count and an array.
  template <class Item, class... Arguments>
  Known<std::vector<Item>> read_list(Arguments... arguments) const {
    unsigned count = 1024;
    std::vector<Item> items(count);
    const nvmlReturn_t status = (*this)(arguments..., &count, items.data());
    if (status != NVML_SUCCESS) return failure(status);
    items.resize(count);
    return items;
  }
};

double from_milli(unsigned long long raw) { return static_cast<double>(raw) / 1e3; }
double from_mega(unsigned raw) { return raw * 1e6; }

// The energy counter steps every 100 ms, and a step is placed in time to within one interval.
constexpr double interval_s = 0.02;
constexpr int samples_per_process_list = 10;

}  // namespace

void NvmlGpu::Shutdown::operator()(const SharedLibrary* library) const {
  NVML_FUNCTION(*library, nvmlShutdown)();
  delete library;
}

NvmlGpu::NvmlGpu(const std::string& uuid, const std::string& pci_bus_id,
                 const std::string& library_file) {
  const SharedLibrary library(library_file, {}, "it comes with NVIDIA's driver");
  const auto start = NVML_FUNCTION(library, nvmlInit_v2);
  if (const nvmlReturn_t status = start(); status != NVML_SUCCESS) {
    throw DeviceError(start.failure(status).reason);
  }
  library_.reset(new SharedLibrary(library));

  if (NVML_FUNCTION(library, nvmlDeviceGetHandleByUUID)(uuid.c_str(), &device_) == NVML_SUCCESS) {
    return;
  }
  const auto by_pci = NVML_FUNCTION(library, nvmlDeviceGetHandleByPciBusId_v2);
  if (const nvmlReturn_t status = by_pci(pci_bus_id.c_str(), &device_); status != NVML_SUCCESS) {
    throw DeviceError(by_pci.failure(status).reason);
  }
}

Known<std::string> NvmlGpu::driver_version() const {
  return NVML_FUNCTION(*library_, nvmlSystemGetDriverVersion).read_text();
}

bool NvmlGpu::is_partitioned() const {
  unsigned current = NVML_DEVICE_MIG_DISABLE;
  const auto pending =
      NVML_FUNCTION(*library_, nvmlDeviceGetMigMode).read<unsigned>(device_, &current);
  return pending && current == NVML_DEVICE_MIG_ENABLE;
}

Known<double> NvmlGpu::power_limit_w() const {
  return NVML_FUNCTION(*library_, nvmlDeviceGetEnforcedPowerLimit)
      .read<unsigned>(device_)
      .transform(from_milli);
}

Known<std::vector<int>> NvmlGpu::lockable_clocks_mhz() const {
  const auto memory_mhz =
      NVML_FUNCTION(*library_, nvmlDeviceGetMaxClockInfo).read<unsigned>(device_, NVML_CLOCK_MEM);
  if (!memory_mhz) return Unknown{memory_mhz.reason()};
  return NVML_FUNCTION(*library_, nvmlDeviceGetSupportedGraphicsClocks)
      .read_list<unsigned>(device_, *memory_mhz)
      .transform([](const auto& clocks) { return std::vector<int>(clocks.begin(), clocks.end()); });
}

Known<double> NvmlGpu::sm_clock_hz() const {
  return NVML_FUNCTION(*library_, nvmlDeviceGetClockInfo)
      .read<unsigned>(device_, NVML_CLOCK_SM)
      .transform(from_mega);
}

Known<double> NvmlGpu::memory_clock_hz() const {
  return NVML_FUNCTION(*library_, nvmlDeviceGetClockInfo)
      .read<unsigned>(device_, NVML_CLOCK_MEM)
      .transform(from_mega);
}

Known<double> NvmlGpu::power_w() const {
  nvmlFieldValue_t field{};
  field.fieldId = NVML_FI_DEV_POWER_INSTANT;
  if (NVML_FUNCTION(*library_, nvmlDeviceGetFieldValues)(device_, 1, &field) == NVML_SUCCESS &&
      field.nvmlReturn == NVML_SUCCESS) {
    return from_milli(field.value.uiVal);
  }
  // On recent cards this one is an average over the last second.
  return NVML_FUNCTION(*library_, nvmlDeviceGetPowerUsage)
      .read<unsigned>(device_)
      .transform(from_milli);
}

Known<double> NvmlGpu::energy_j() const {
  return NVML_FUNCTION(*library_, nvmlDeviceGetTotalEnergyConsumption)
      .read<unsigned long long>(device_)
      .transform(from_milli);
}

Known<double> NvmlGpu::temperature_c() const {
  nvmlTemperature_t reading{nvmlTemperature_v1, NVML_TEMPERATURE_GPU, 0};
  if (NVML_FUNCTION(*library_, nvmlDeviceGetTemperatureV)(device_, &reading) == NVML_SUCCESS) {
    return reading.temperature;
  }
  return NVML_FUNCTION(*library_, nvmlDeviceGetTemperature)
      .read<unsigned>(device_, NVML_TEMPERATURE_GPU)
      .transform([](unsigned degrees) { return static_cast<double>(degrees); });
}

Known<std::uint64_t> NvmlGpu::event_reasons() const {
  return NVML_FUNCTION(*library_, nvmlDeviceGetCurrentClocksEventReasons)
      .read<unsigned long long>(device_)
      .transform([](std::uint64_t mask) { return mask; });
}

Known<int> NvmlGpu::other_processes() const {
  const auto compute = NVML_FUNCTION(*library_, nvmlDeviceGetComputeRunningProcesses_v3)
                           .read_list<nvmlProcessInfo_t>(device_);
  if (!compute) return Unknown{compute.reason()};
  if (compute->empty()) return Unknown{"NVML lists no process, not even this one"};

  // A container's process ids are not the driver's, so count entries instead of matching ids.
  int others = static_cast<int>(compute->size()) - 1;
  const auto graphics = NVML_FUNCTION(*library_, nvmlDeviceGetGraphicsRunningProcesses_v3)
                            .read_list<nvmlProcessInfo_t>(device_);
  if (!graphics) return others;
  for (const nvmlProcessInfo_t& process : *graphics) {
    if (std::ranges::count(*compute, process.pid, &nvmlProcessInfo_t::pid) == 0) ++others;
  }
  return others;
}

Sampler::Sampler(const NvmlGpu& gpu, const Stopwatch& stopwatch)
    : gpu_(gpu), stopwatch_(stopwatch) {
  telemetry_.interval_s = interval_s;
  telemetry_.board_wide = gpu.is_partitioned();
  sample(true);
  thread_ = std::jthread([this](const std::stop_token& stop) { sample_until(stop); });
}

std::vector<TelemetrySample> Sampler::samples_since(double time_s) const {
  const std::scoped_lock lock(samples_mutex_);
  const std::vector<TelemetrySample>& all = telemetry_.samples;
  return {std::ranges::lower_bound(all, time_s, {}, &TelemetrySample::time_s), all.end()};
}

Telemetry Sampler::stop() {
  thread_.request_stop();
  thread_.join();
  sample(true);
  return std::move(telemetry_);
}

void Sampler::sample_until(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any alarm;  // a sleep that a stop cuts short
  std::unique_lock lock(mutex);
  for (int count = 1;; ++count) {
    const std::chrono::duration<double> pause(telemetry_.samples.back().time_s + interval_s -
                                              stopwatch_.seconds());
    if (alarm.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) return;
    sample(count % samples_per_process_list == 0);
  }
}

void Sampler::sample(bool with_processes) {
  const auto keep = [this](const char* field, const auto& reading) {
    if (!reading) telemetry_.unknown.emplace(field, reading.reason());
    return reading.optional();
  };
  TelemetrySample sample;
  sample.time_s = std::round(stopwatch_.seconds() * 1e6) / 1e6;
  sample.sm_clock_hz = keep("sm_clock_hz", gpu_.sm_clock_hz());
  sample.event_reasons = keep("event_reasons", gpu_.event_reasons());
  sample.energy_j = keep("energy_j", gpu_.energy_j());
  sample.power_w = keep("power_w", gpu_.power_w());
  sample.memory_clock_hz = keep("memory_clock_hz", gpu_.memory_clock_hz());
  sample.temperature_c = keep("temperature_c", gpu_.temperature_c());
  if (with_processes) sample.other_processes = keep("other_processes", gpu_.other_processes());
  const std::scoped_lock lock(samples_mutex_);
  telemetry_.samples.push_back(sample);
}

}  // namespace perclock::internal
