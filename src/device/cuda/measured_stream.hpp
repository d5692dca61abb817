#pragma once

#include <functional>
#include <optional>

#include "device/workload.hpp"
#include "runtime/cuda_handles.hpp"

namespace perclock::internal {

/// The stream of a run, on the current GPU, and the capture of graphs for it.
class MeasuredStream {
 public:
  /// Takes the user's stream, which may be the default one, or else perclock's own.
  explicit MeasuredStream(std::optional<Stream> given);

  Stream get() const { return stream_; }
  void wait() const;

  /// What `launches` puts on the stream that it is handed. `workload` may be null.
  CapturedGraph capture(Workload* workload, const std::function<void(Stream)>& launches) const;

  /// As Device::can_capture.
  bool can_capture(Workload& workload, int operations) const;

 private:
  Stream stream_;
  Stream capture_stream_;  // the same, unless that is the default stream, which cannot capture
};

}  // namespace perclock::internal
