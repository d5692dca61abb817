#include "bench/device/cuda/cuda_device.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/cuda/context.hpp"
#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "bench/device/cuda/nvml.hpp"
#include "bench/device/cuda/trace.hpp"
#include "bench/device/cuda/window_queue.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

constexpr int oldest_compute_capability = 80;

std::string cuda_version(int encoded) {
  return formatted("{}.{}", encoded / 1000, encoded % 1000 / 10);
}

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index), "reading a GPU's properties");
  return properties;
}

// Without the GPU- or MIG- in front.
std::string bare_uuid(const cudaDeviceProp& properties) {
  std::string text;
  for (const char byte : properties.uuid.bytes) {
    text += formatted("{:02x}", static_cast<unsigned char>(byte));
  }
  for (const std::size_t position : {8, 13, 18, 23}) text.insert(position, "-");
  return text;
}

Known<double> dram_peak_of(int index, const cudaDeviceProp& properties) {
  int clock_khz = 0;
  if (cudaDeviceGetAttribute(&clock_khz, cudaDevAttrMemoryClockRate, index) != cudaSuccess ||
      clock_khz == 0 || properties.memoryBusWidth == 0 || properties.integrated != 0) {
    cudaGetLastError();
    return Unknown{"CUDA gives no clock and bus width for this GPU's own memory"};
  }
  return 2 * 1e3 * clock_khz * properties.memoryBusWidth / 8;  // two transfers a cycle
}

// Starting NVML takes longer than a short run, so a process does it once for each GPU.
const NvmlGpu& nvml_of(const DeviceInfo& info) {
  static auto* const gpus = new std::map<std::string, NvmlGpu>;  // NVML may be gone at exit
  return gpus->try_emplace(*info.uuid, *info.uuid, *info.pci_bus_id).first->second;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, std::optional<Stream> given)
      : info_(describe_gpu(index)), selection_(index), stream_(given), queue_(stream_, stopwatch_) {
    open_nvml();
    info_.timer_step_s = queue_.timer_step_s();
  }

  const DeviceInfo& info() const override { return info_; }

  std::map<std::string, std::string> software() const override {
    int driver = 0;
    check_cuda(cudaDriverGetVersion(&driver), "reading the driver's version");
    std::map<std::string, std::string> versions{{"cuda_driver", cuda_version(driver)},
                                                {"cuda_runtime", cuda_version(CUDART_VERSION)}};
    if (nvml_ != nullptr) {
      if (const auto version = nvml_->driver_version()) versions["driver"] = *version;
    }
    if (is_rehearsal()) versions["rehearsal"] = rehearsed_card;
    return versions;
  }

  Stream stream() const override { return stream_.get(); }

  CallTimes run_once(Workload& workload, int copy) override {
    workload.set_up(stream());
    wait_for_device();
    const double start_s = now_s();
    workload.launch(stream(), copy);
    const double returned_s = now_s();
    stream_.wait();
    const double stream_idle_s = now_s();
    wait_for_device();
    return {.host_s = returned_s - start_s, .overrun_s = now_s() - stream_idle_s};
  }

  int try_capture(Workload& workload, std::optional<int> operations) override {
    return stream_.try_capture(workload, operations);
  }

  std::optional<OtherWork> watch_idle(double seconds) override {
    return watch_idle_context(seconds);
  }

  Known<Trace> trace(const WindowPlan& plan) override {
    std::optional<ActivityLog> log;
    std::optional<Unknown> unknown;
    try {
      log.emplace();
    } catch (const DeviceError& error) {
      unknown = {error.what()};
    }
    // Three calls whatever happens, or a collective's ranks would fall out of step.
    std::vector<Trace> traces;
    for (int round = 0; round < 3; ++round) {
      queue_.run_marked(plan);
      if (!log) continue;
      if (const Known<Trace> seen = read_trace(log->take())) {
        traces.emplace_back(*seen).flushed = plan.flush;
      } else {
        unknown = {seen.reason()};
      }
    }
    if (unknown) return *unknown;
    std::ranges::sort(traces, {}, kernel_time_s);
    return traces[1];
  }

  EnqueueWindow prepare(const WindowPlan& plan) override { return queue_.prepare(plan); }
  std::vector<Timing> collect() override { return queue_.collect(); }
  double now_s() const override { return stopwatch_.seconds(); }
  void rest(double seconds) override { sleep_for(seconds); }

  void start_telemetry() override {
    if (nvml_ != nullptr) sampler_.emplace(*nvml_, stopwatch_);
  }

  std::vector<TelemetrySample> samples_since(double time_s) const override {
    return sampler_ ? sampler_->samples_since(time_s) : std::vector<TelemetrySample>();
  }

  Known<Telemetry> stop_telemetry() override {
    if (!sampler_) return no_nvml_;
    Telemetry telemetry = sampler_->stop();
    sampler_.reset();
    return telemetry;
  }

 private:
  // Cycles and time need no NVML, so a machine without it loses the telemetry alone.
  void open_nvml() {
    try {
      const NvmlGpu& nvml = nvml_of(info_);
      nvml_ = &nvml;
      info_.power_limit_w = nvml.power_limit_w();
      info_.start_temperature_c = nvml.temperature_c();
      info_.lockable_clocks_mhz = nvml.lockable_clocks_mhz();
      if (nvml.is_partitioned()) info_.uuid = "MIG" + info_.uuid->substr(3);
    } catch (const DeviceError& error) {
      no_nvml_ = {error.what()};
      info_.power_limit_w = info_.start_temperature_c = no_nvml_;
      info_.lockable_clocks_mhz = no_nvml_;
    }
  }

  Stopwatch stopwatch_;
  DeviceInfo info_;
  GpuSelection selection_;
  MeasuredStream stream_;
  WindowQueue queue_;
  Unknown no_nvml_{"telemetry was not started"};
  const NvmlGpu* nvml_ = nullptr;
  std::optional<Sampler> sampler_;
};

}  // namespace

Known<int> count_gpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return Unknown{"NVIDIA's driver is not installed"};
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    return Unknown{formatted("the driver supports CUDA {}, and this build needs {}",
                             cuda_version(driver), cuda_version(CUDART_VERSION))};
  }
  if (status != cudaSuccess) return Unknown{cudaGetErrorString(status)};
  return count;
}

DeviceInfo describe_gpu(int index) {
  const cudaDeviceProp properties = properties_of(index);
  DeviceInfo info;
  info.kind = DeviceKind::cuda;
  info.name = properties.name;
  info.uuid = "GPU-" + bare_uuid(properties);
  info.pci_bus_id = formatted("{:08x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID,
                              properties.pciDeviceID);
  info.compute_capability = properties.major * 10 + properties.minor;
  info.sm_count = properties.multiProcessorCount;
  info.memory_bytes = properties.totalGlobalMem;
  info.cache_bytes = static_cast<std::uint64_t>(properties.l2CacheSize);
  info.dram_bytes_per_s = dram_peak_of(index, properties);
  info.cycle_counter = std::string("clock64");
  if (*info.compute_capability < oldest_compute_capability) {
    throw DeviceError(formatted("{} is sm_{}, and perclock needs sm_{} or newer", info.name,
                                *info.compute_capability, oldest_compute_capability));
  }
  return info;
}

int gpu_index(const GpuId& id) {
  const Known<int> count = count_gpus();
  if (!count) {
    throw DeviceError(
        formatted("no usable GPU: {}; to measure or compare on the CPU, set device=\"host\" or "
                  "pass --device host",
                  count.reason()));
  }
  if (const int* const index = std::get_if<int>(&id)) {
    if (*index < *count) return *index;
    throw DeviceError(formatted("cuda:{}: no such GPU; the last is cuda:{}", *index, *count - 1));
  }

  const auto& uuid = std::get<std::string>(id);
  const std::string wanted = lowercase(uuid.substr(uuid.find('-') + 1));
  std::vector<int> matches;
  for (int index = 0; index < *count; ++index) {
    if (bare_uuid(properties_of(index)).starts_with(wanted)) matches.push_back(index);
  }
  if (matches.size() > 1) throw InputError(uuid + ": several GPUs match; give more of the UUID");
  if (matches.empty()) {
    throw DeviceError(uuid +
                      ": CUDA sees no such GPU; check nvidia-smi -L and CUDA_VISIBLE_DEVICES");
  }
  return matches.front();
}

std::unique_ptr<Device> open_cuda_device(const GpuId& id, std::optional<Stream> stream) {
  return std::make_unique<CudaDevice>(gpu_index(id), stream);
}

}  // namespace perclock::internal
