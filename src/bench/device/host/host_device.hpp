#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/known.hpp"
#include "bench/device/device.hpp"

namespace perclock::internal {

/// The CPU, on the calling thread.
std::unique_ptr<Device> open_host_device();

/// The core cycles that the constructing thread spends in user mode, where the kernel allows.
/// The time-stamp counter is no substitute: it ticks at one rate whatever the core's clock.
class CycleCounter {
 public:
  CycleCounter();
  CycleCounter(const CycleCounter&) = delete;
  CycleCounter& operator=(const CycleCounter&) = delete;
  ~CycleCounter();

  /// The counter's name, or why there is none.
  const Known<std::string>& source() const { return source_; }

  std::optional<std::uint64_t> read() const;

 private:
  int descriptor_ = -1;
  Known<std::string> source_;
};

}  // namespace perclock::internal
