#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "perclock/types.hpp"

struct CUpti_Subscriber_st;  // NOLINT(readability-identifier-naming): CUPTI's name

namespace perclock::internal {

/// A kernel, a copy or a fill that a GPU has run.
struct Activity {
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
  std::uint32_t stream_id = 0;
  std::optional<Kernel> kernel;
  bool touches_host = false;  ///< a copy to or from the host's memory
};

/// Holds CUPTI's activity records for as long as it lives. A process has only one set of them.
class ActivityLog {
 public:
  /// Throws DeviceError if CUPTI is missing, or another profiler holds it.
  ActivityLog();
  ActivityLog(const ActivityLog&) = delete;
  ActivityLog& operator=(const ActivityLog&) = delete;
  ~ActivityLog() { release(); }

  /// What has ended since the last call, in the order of its start. The GPU must be idle.
  std::vector<Activity> take();

 private:
  void release();

  CUpti_Subscriber_st* subscriber_ = nullptr;
};

}  // namespace perclock::internal
