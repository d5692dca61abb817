#include "bench/device/cuda/measured_stream.hpp"

#include <exception>
#include <set>
#include <vector>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"
#include "base/errors.hpp"
#include "bench/device/device.hpp"

namespace perclock::internal {
namespace {

// Libraries remember the streams that they have seen, and keep memory for each, as cuBLAS does.
// A new stream for each run would leak that, and leave their handles on a dead stream.
Stream lasting_stream() {
  return once_per_context([] { return create_stream().release(); });
}

bool is_default(Stream stream) { return stream == nullptr || stream == cudaStreamLegacy; }

// Notes where each call of a workload begins and ends in the graph that is being captured.
class CallBounds final : public Workload {
 public:
  struct Call {
    int copy;
    GraphNodes before;
    GraphNodes after;
  };

  explicit CallBounds(Workload& inner) : inner_(inner) {}

  const Description& description() const override { return inner_.description(); }
  void set_up(Stream stream) override { inner_.set_up(stream); }

  void launch(Stream stream, int copy) override {
    GraphNodes before = last_captured(stream);
    try {
      inner_.launch(stream, copy);
    } catch (const Interrupted&) {
      throw;
    } catch (...) {
      last_captured(stream);  // if the capture was invalidated, that is the cause
      throw;
    }
    calls.push_back({copy, std::move(before), last_captured(stream)});
  }

  std::vector<Call> calls;

 private:
  Workload& inner_;
};

}  // namespace

// perclock's own stream synchronizes with the default one, so stray work there is timed.
// During a capture such work is refused, where it would run before the work that it depends on.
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

// The workload may have kept what a captured call returned, which has no contents until then.
void MeasuredStream::run(const CudaGraph& graph) const {
  check_cuda(cudaGraphLaunch(graph.get(), stream_), "launching a graph");
  wait();
}

CudaGraph MeasuredStream::capture_once(Workload& workload, const Launches& launches) {
  const std::shared_ptr<void> tidy(nullptr, [](void* /*none*/) { clear_callers_cuda_error(); });
  CallBounds bounds(workload);
  CapturedGraph captured;
  workload.redirected(capture_stream_, /*capturing=*/true, [&] {
    captured = capture_graph(capture_stream_, [&] { launches(capture_stream_, &bounds); });
  });

  const Description& work = workload.description();
  bool alike = true;
  std::set<cudaGraphNode_t> earlier;
  for (const auto& [copy, before, after] : bounds.calls) {
    const std::pair key(&workload, copy % distinct_calls(work));
    if (!work.user_code && signatures_.contains(key)) continue;
    const CallSignature signature = signature_between(before, after, earlier);
    alike &= signatures_.try_emplace(key, signature).first->second == signature;
  }
  CudaGraph graph = upload_graph(captured, stream_);
  if (alike) return graph;
  run(graph);
  throw NotReplayable("its launches or their arguments change from call to call");
}

CudaGraph MeasuredStream::capture(Workload* workload, const Launches& launches) {
  if (workload == nullptr) {
    const auto alone = [&] { launches(capture_stream_, nullptr); };
    return upload_graph(capture_graph(capture_stream_, alone), stream_);
  }
  std::exception_ptr first_failure;
  for (;;) {
    try {
      CudaGraph graph = capture_once(*workload, launches);
      if (!first_failure) return graph;
      break;
    } catch (const Interrupted&) {
      throw;
    } catch (const NotReplayable&) {
      throw;
    } catch (const DeviceError& error) {
      throw NotReplayable(error.what());
    } catch (...) {
      if (first_failure) throw NotReplayable("it raises whenever it is captured");
      first_failure = std::current_exception();
    }
  }
  // CUDA reported no error, and the failure did not recur, so the user must see it.
  std::rethrow_exception(first_failure);
}

int MeasuredStream::try_capture(Workload& workload, std::optional<int> operations) {
  const int rotation = distinct_calls(workload.description());
  if (capture_stream_ != stream_) {
    // What a library sets up at its first call on a stream does not belong in the graph.
    wait_for_device();
    workload.redirected(capture_stream_, /*capturing=*/false, [&] {
      launch_calls({.workload = &workload, .calls = rotation}, capture_stream_);
    });
    wait_for_device();
  }

  // Two rotations over the copies, to show whether its calls differ.
  const Launches two_rotations = [&](Stream on, Workload* through) {
    launch_calls({.workload = through, .calls = 2 * rotation}, on);
  };
  const std::uint64_t kept_bytes = workload.captured_bytes_in_use();
  run(capture(&workload, two_rotations));
  // The next call may read it, where a replay would read what the last plain call left, and freed.
  if (workload.captured_bytes_in_use() > kept_bytes)
    throw NotReplayable("it keeps memory that it allocates");
  // Code that ignores CUDA's errors leaves out of the graph whatever could not go in.
  const auto nodes = static_cast<int>(signatures_.at({&workload, 0}).size());
  if (nodes < operations.value_or(1)) throw NotReplayable("a graph holds only part of its work");
  return nodes;
}

}  // namespace perclock::internal
