#pragma once

#include <exception>
#include <functional>

#include "core/interrupted.hpp"
#include "core/recording.hpp"

namespace perclock::internal {

/// How a caller follows a run and ends it early. All is called on the calling thread.
struct Observer {
  // These two come between windows, a few times a second.
  std::function<void(const Recording&)> on_progress = [](const Recording& /*so_far*/) {};
  std::function<bool()> stop_requested = [] { return false; };

  /// What ended the run, when the result records only its message.
  std::function<void(const std::exception_ptr&)> on_failure =
      [](const std::exception_ptr& /*failure*/) {};
};

}  // namespace perclock::internal
