#include "base/cuda/runtime.hpp"

#include <cuda.h>

#include <algorithm>
#include <cstring>

#include "base/cuda/context.hpp"
#include "base/units.hpp"

namespace perclock::internal {

namespace {

void release_user_object(cudaUserObject_t object) { cudaUserObjectRelease(object); }

// Both functions take a context and an event.
void apply_to_context(const char* function, const CudaEvent& event) {
  const auto get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  const auto apply = driver_function<decltype(cuCtxRecordEvent)>(function, 12050);
  CUcontext context = nullptr;
  if (get_context == nullptr || apply == nullptr || get_context(&context) != CUDA_SUCCESS ||
      apply(context, event.get()) != CUDA_SUCCESS) {
    throw DeviceError(std::string("CUDA failed in ") + function);
  }
}

}  // namespace

CudaStream create_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream), "creating a stream");
  return CudaStream(stream);
}

CudaEvent create_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return CudaEvent(event);
}

DeviceMemory allocate_on_device(std::size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, bytes),
             "allocating " + format_si(static_cast<double>(bytes), "B", 3));
  return DeviceMemory(memory);
}

DeviceMemory copy_to_device(const void* from, std::size_t bytes) {
  DeviceMemory memory = allocate_on_device(bytes);
  check_cuda(cudaMemcpy(memory.get(), from, bytes, cudaMemcpyDefault), "copying to the GPU");
  return memory;
}

void copy_and_wait(void* to, const void* from, std::size_t bytes,
                   std::optional<cudaStream_t> stream) {
  if (!stream) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
    return;
  }
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, *stream), "preparing weights");
  check_cuda(cudaStreamSynchronize(*stream), "preparing weights");
}

MappedMemory allocate_mapped(std::size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "allocating mapped host memory");
  std::memset(memory, 0, bytes);
  return MappedMemory(memory);
}

CapturedGraph capture_graph(cudaStream_t stream, const std::function<void()>& enqueue) {
  cudaGraph_t graph = nullptr;
  // Relaxed, because a framework's allocator may have to grow during the capture.
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed),
             "starting a graph capture");
  try {
    enqueue();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    const CapturedGraph discarded(graph);
    cudaGetLastError();
    throw;
  }
  check_cuda(cudaStreamEndCapture(stream, &graph), "capturing a graph");
  return CapturedGraph(graph);
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  check_cuda(cudaStreamIsCapturing(stream, &status), "asking whether a stream is captured");
  return status != cudaStreamCaptureStatusNone;
}

std::weak_ptr<void> lifetime_of_capture(cudaStream_t stream) {
  constexpr std::string_view doing = "following a captured graph";
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &id, &graph), doing);
  if (status != cudaStreamCaptureStatusActive) return {};

  using Token = std::shared_ptr<unsigned long long>;
  thread_local Token::weak_type last;
  if (const Token token = last.lock(); token && *token == id) return last;
  auto token = std::make_unique<Token>(std::make_shared<unsigned long long>(id));
  cudaUserObject_t created = nullptr;
  check_cuda(cudaUserObjectCreate(
                 &created, token.get(), [](void* own) { delete static_cast<Token*>(own); }, 1,
                 cudaUserObjectNoDestructorSync),
             doing);
  last = *token.release();
  const Owner<cudaUserObject_t, release_user_object> object(created);
  check_cuda(cudaGraphRetainUserObject(graph, created), doing);
  return last;
}

std::size_t count_nodes(const CapturedGraph& graph) {
  std::size_t nodes = 0;
  check_cuda(cudaGraphGetNodes(graph.get(), nullptr, &nodes), "reading a graph");
  return nodes;
}

CudaGraph upload_graph(const CapturedGraph& graph, cudaStream_t stream) {
  cudaGraphExec_t executable = nullptr;
  // The flag lets a graph that allocates memory, and does not free it, be launched again.
  check_cuda(
      cudaGraphInstantiate(&executable, graph.get(), cudaGraphInstantiateFlagAutoFreeOnLaunch),
      "instantiating a graph");
  CudaGraph result(executable);
  check_cuda(cudaGraphUpload(executable, stream), "uploading a graph");
  return result;
}

void record_context(const CudaEvent& event) { apply_to_context("cuCtxRecordEvent", event); }

void hold_context(const CudaEvent& event) { apply_to_context("cuCtxWaitEvent", event); }

void wait_for_device(std::string_view doing) { check_cuda(cudaDeviceSynchronize(), doing); }

int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return device;
}

int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, attribute, current_device()),
             "reading a GPU attribute");
  return value;
}

int compute_capability() {
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
         device_attribute(cudaDevAttrComputeCapabilityMinor);
}

}  // namespace perclock::internal
