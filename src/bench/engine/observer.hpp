#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>

#include "base/errors.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// How a caller follows a run and ends it early. All is called on the calling thread.
struct Observer {
  // These two come between windows, a few times a second.
  std::function<void(const Recording&)> on_progress = [](const Recording& /*so_far*/) {};
  std::function<bool()> stop_requested = [] { return false; };

  /// Names the case that a failure would now be attributed to: the one being built or first called,
  /// or none. The first notification comes once the device is open.
  std::function<void(std::optional<std::size_t>)> on_case =
      [](std::optional<std::size_t> /*index*/) {};

  /// What ended the run, when the result records only its message.
  std::function<void(const std::exception_ptr&)> on_failure =
      [](const std::exception_ptr& /*failure*/) {};
};

}  // namespace perclock::internal
