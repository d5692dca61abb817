#pragma once

// Times single calls for the judge, whose own process decides what runs when.

#include <functional>
#include <memory>
#include <optional>

#include "base/stopwatch.hpp"
#include "bench/device/cuda/window_queue.hpp"

namespace perclock::internal {

class CallTimer {
 public:
  /// On the current GPU's default stream, or else on the host.
  explicit CallTimer(bool on_gpu);

  /// One call, whose work counts on every stream. On a GPU the cache is cold, and with a timeout
  /// the call is gated. `after` runs as soon as the window is queued, and may enqueue more.
  Timing time(const std::function<void()>& call, const std::function<void()>& after,
              std::optional<double> blocking_timeout_s);

  bool is_on_gpu() const { return queue_.has_value(); }

 private:
  Stopwatch stopwatch_;
  std::optional<MeasuredStream> stream_;
  std::optional<WindowQueue> queue_;
};

}  // namespace perclock::internal
