#include "device/cuda/measured_stream.hpp"

#include <exception>
#include <map>
#include <utility>

#include "core/interrupted.hpp"
#include "device/device.hpp"
#include "runtime/caller_state.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

// Libraries remember the streams that they have seen, and keep memory for each, as cuBLAS does.
// A new stream for each run would leak that, and leave their handles on a dead stream.
Stream lasting_stream() {
  static std::map<unsigned long long, Stream> streams;
  Stream& stream = streams[current_context_id()];
  if (stream == nullptr) stream = create_stream().release();
  return stream;
}

bool is_default(Stream stream) { return stream == nullptr || stream == cudaStreamLegacy; }

}  // namespace

MeasuredStream::MeasuredStream(std::optional<Stream> given)
    : stream_(given ? *given : lasting_stream()),
      capture_stream_(is_default(stream_) ? lasting_stream() : stream_) {
  if (is_capturing(stream_)) {
    throw InputError(
        "the stream is capturing a graph, so nothing on it runs; measure outside that");
  }
}

void MeasuredStream::wait() const {
  check_cuda(cudaStreamSynchronize(stream_), "running a workload");
}

CapturedGraph MeasuredStream::capture(Workload* workload,
                                      const std::function<void(Stream)>& launches) const {
  CapturedGraph graph;
  const auto record = [&] {
    graph = capture_graph(capture_stream_, [&] { launches(capture_stream_); });
  };
  if (workload == nullptr) {
    record();
  } else {
    workload->redirected(capture_stream_, /*capturing=*/true, record);
  }
  return graph;
}

bool MeasuredStream::can_capture(Workload& workload, int operations) const {
  const WindowPlan lap{.workload = &workload, .calls = distinct_calls(workload.description())};
  if (capture_stream_ != stream_) {
    // What a library sets up at its first call on a stream does not belong in the graph.
    workload.redirected(capture_stream_, /*capturing=*/false,
                        [&] { launch_calls(lap, capture_stream_); });
    wait_for_device();
  }

  CudaGraph graph;
  const auto attempt = [&]() -> std::exception_ptr {
    std::exception_ptr failure;
    try {
      const CapturedGraph captured = capture(&workload, [&](Stream on) { launch_calls(lap, on); });
      // Code that ignores CUDA's errors leaves out of the graph whatever could not go in.
      if (std::cmp_greater_equal(count_nodes(captured), operations)) {
        graph = upload_graph(captured, stream_);
      }
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      failure = std::current_exception();
    }
    clear_callers_cuda_error();
    return failure;
  };
  if (const std::exception_ptr failure = attempt()) {
    // A failure that does not come again was not about capture, and is the user's to see.
    if (!attempt()) std::rethrow_exception(failure);
  }
  if (!graph) return false;
  // The workload may have kept what the captured call returned, which has no contents until then.
  check_cuda(cudaGraphLaunch(graph.get(), stream_), "launching a graph");
  wait();
  return true;
}

}  // namespace perclock::internal
