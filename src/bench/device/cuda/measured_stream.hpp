#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/cuda/runtime.hpp"
#include "bench/device/cuda/captured_call.hpp"
#include "bench/device/workload.hpp"

namespace perclock::internal {

/// The stream of a run, on the current GPU, and the capture of graphs for it.
class MeasuredStream {
 public:
  /// Launches on the stream that it is handed, and makes its calls through the workload.
  using Launches = std::function<void(Stream, Workload*)>;

  /// Takes the user's stream, which may be the default one, or else perclock's own.
  explicit MeasuredStream(std::optional<Stream> given);

  Stream get() const { return stream_; }
  void wait() const;

  /// A graph of the launches, ready to be launched on the stream. `workload` may be null. Throws
  /// NotReplayable if the capture fails, or a call differs from the first that was captured.
  CudaGraph capture(Workload* workload, const Launches& launches);

  /// As Device::try_capture.
  int try_capture(Workload& workload, std::optional<int> operations);

 private:
  CudaGraph capture_once(Workload& workload, const Launches& launches);
  void run(const CudaGraph& graph) const;

  Stream stream_;
  Stream capture_stream_;  // the same, unless that is the default stream, which cannot capture
  std::map<std::pair<const Workload*, int>, CallSignature> signatures_;  // by distinct call
};

}  // namespace perclock::internal
