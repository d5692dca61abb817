#include "device/cuda/sampler.hpp"

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace perclock::internal {
namespace {

// The energy counter steps every 100 ms, and a step is placed in time to within one interval.
constexpr double interval_s = 0.02;
constexpr int samples_per_process_list = 10;

}  // namespace

Sampler::Sampler(const NvmlGpu& gpu, const Stopwatch& stopwatch)
    : gpu_(gpu), stopwatch_(stopwatch) {
  telemetry_.interval_s = interval_s;
  telemetry_.board_wide = gpu.is_partitioned();
  sample(true);
  thread_ = std::jthread([this](const std::stop_token& stop) { sample_until(stop); });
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
  telemetry_.samples.push_back(sample);
}

}  // namespace perclock::internal
