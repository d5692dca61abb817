#include "bench/device/cuda/cupti.hpp"

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "base/cuda/shared_library.hpp"
#include "perclock/error.hpp"

#define CUPTI_FUNCTION(function) library().require<decltype(function)>(#function)

namespace perclock::internal {
namespace {

constexpr std::array kinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                           CUPTI_ACTIVITY_KIND_MEMSET};

// PyTorch for CUDA 12 ships its own CUPTI, which has all that is used here. Two would conflict.
const SharedLibrary& library() {
  static const SharedLibrary cupti(
      is_loaded("libcupti.so.12") ? "libcupti.so.12" : "libcupti.so.13", toolkit_library_folders(),
      "install nvidia-cuda-cupti, or set CUDA_HOME");
  return cupti;
}

void check_cupti(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return;
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw DeviceError("another profiler holds CUPTI");
  }
  const char* name = "an unknown error";
  CUPTI_FUNCTION(cuptiGetResultString)(status, &name);
  throw DeviceError(std::string("CUPTI failed with ") + name);
}

// CUPTI's callbacks carry no pointer of ours, and may come on a thread of its own.
struct Inbox {
  std::mutex mutex;
  std::vector<Activity> activities;
};

Inbox& inbox() {
  static auto* const instance = new Inbox;  // never freed: CUPTI may call back during exit
  return *instance;
}

std::string demangled(const char* symbol) {
  if (symbol == nullptr) return "";
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;  // or "f" would become "float"
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

// Later versions of these records only add fields at their ends.
template <class Record>
Activity activity_of(const CUpti_Activity* header) {
  const auto& record = *reinterpret_cast<const Record*>(header);
  Activity activity{record.start, record.end, record.streamId};
  if constexpr (requires { record.gridX; }) {
    activity.kernel = {.name = demangled(record.name),
                       .grid = {record.gridX, record.gridY, record.gridZ},
                       .block = {record.blockX, record.blockY, record.blockZ},
                       .registers = record.registersPerThread,
                       .shared_bytes = record.staticSharedMemory + record.dynamicSharedMemory,
                       .duration_s = static_cast<double>(record.end - record.start) / 1e9};
  }
  if constexpr (requires { record.copyKind; }) {
    activity.touches_host = record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ||
                            record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  }
  return activity;
}

void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *bytes = std::size_t{1} << 20U;
  *buffer = static_cast<std::uint8_t*>(std::calloc(*bytes, 1));
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*bytes*/, std::size_t valid_bytes) {
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> owner(buffer, std::free);
  const auto next_record = CUPTI_FUNCTION(cuptiActivityGetNextRecord);
  const std::scoped_lock lock(inbox().mutex);
  std::vector<Activity>& activities = inbox().activities;
  CUpti_Activity* record = nullptr;
  while (next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      activities.push_back(activity_of<CUpti_ActivityKernel10>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      activities.push_back(activity_of<CUpti_ActivityMemcpy6>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      activities.push_back(activity_of<CUpti_ActivityMemset4>(record));
    }
  }
}

void ignore_callback(void* /*data*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
                     const void* /*details*/) {}

}  // namespace

ActivityLog::ActivityLog() {
  // The records need no subscriber, but only subscribing tells whether someone else has them.
  check_cupti(CUPTI_FUNCTION(cuptiSubscribe)(&subscriber_, ignore_callback, nullptr));
  try {
    check_cupti(CUPTI_FUNCTION(cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer));
    for (const auto kind : kinds) check_cupti(CUPTI_FUNCTION(cuptiActivityEnable)(kind));
  } catch (const DeviceError&) {
    release();
    throw;
  }
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only a holder may take them
std::vector<Activity> ActivityLog::take() {
  CUPTI_FUNCTION(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(inbox().mutex);
  std::vector<Activity> activities = std::exchange(inbox().activities, {});
  std::ranges::sort(activities, {}, &Activity::start_ns);
  return activities;
}

void ActivityLog::release() {
  for (const auto kind : kinds) CUPTI_FUNCTION(cuptiActivityDisable)(kind);
  take();
  CUPTI_FUNCTION(cuptiUnsubscribe)(subscriber_);
}

}  // namespace perclock::internal
