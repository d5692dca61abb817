#include "device/host/cycle_counter.hpp"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace perclock::internal {
namespace {

std::string explain(int error) {
  if (error == EACCES || error == EPERM) {
    return "perf_event_open is not permitted (see kernel.perf_event_paranoid)";
  }
  if (error == ENOENT || error == EOPNOTSUPP) return "this machine exposes no cycle counter";
  return "perf_event_open: " + std::generic_category().message(error);
}

}  // namespace

CycleCounter::CycleCounter() {
  perf_event_attr event{};
  event.size = sizeof(event);
  event.type = PERF_TYPE_HARDWARE;
  event.config = PERF_COUNT_HW_CPU_CYCLES;
  event.exclude_kernel = 1;
  event.exclude_hv = 1;
  event.pinned = 1;  // a counter that takes turns with others would undercount; this one fails
  descriptor_ =
      static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
  if (descriptor_ < 0) {
    source_ = Unknown{explain(errno)};
  } else {
    source_ = std::string("perf_event_open");
  }
}

CycleCounter::~CycleCounter() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<std::uint64_t> CycleCounter::read() const {
  std::uint64_t cycles = 0;
  if (descriptor_ < 0 || ::read(descriptor_, &cycles, sizeof(cycles)) != sizeof(cycles)) {
    return std::nullopt;
  }
  return cycles;
}

}  // namespace perclock::internal
