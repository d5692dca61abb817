#include "bench/device/cuda/captured_call.hpp"

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"
#include "bench/device/workload.hpp"

namespace perclock::internal {
namespace {

constexpr std::string_view reading = "reading a graph";

GraphNodes dependencies_of(cudaGraphNode_t node) {
  std::size_t count = 0;
  check_cuda(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count), reading);
  GraphNodes nodes(count);
  std::vector<cudaGraphEdgeData> edges(count);  // a programmatic edge is refused without these
  if (count > 0)
    check_cuda(cudaGraphNodeGetDependencies(node, nodes.data(), edges.data(), &count), reading);
  return nodes;
}

cudaMemoryType memory_at(const void* address) {
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, address) == cudaSuccess) return attributes.type;
  cudaGetLastError();
  return cudaMemoryTypeUnregistered;
}

void describe_copy(cudaGraphNode_t node, std::vector<std::uint64_t>& words) {
  cudaMemcpy3DParms copy{};
  check_cuda(cudaGraphMemcpyNodeGetParams(node, &copy), reading);
  for (const void* const address : {copy.srcPtr.ptr, copy.dstPtr.ptr}) {
    const cudaMemoryType type = memory_at(address);
    if (address != nullptr && type != cudaMemoryTypeDevice && type != cudaMemoryTypeManaged)
      throw NotReplayable("it copies to or from the host's memory");
  }
  words.insert(words.end(), {copy.extent.width, copy.extent.height, copy.extent.depth});
}

// A lambda that is passed to a kernel holds such an address, and a new one in each call. In a
// program that is not position-independent, as some builds of Python, it fits in 32 bits.
bool is_on_the_heap(std::uint64_t value) {
  const auto page = static_cast<std::uint64_t>(getpagesize());
  return value % alignof(std::max_align_t) == 0 &&
         msync(std::bit_cast<void*>(value / page * page), 1, MS_ASYNC) == 0;
}

// Structures are left out: their padding holds whatever was on the stack.
void describe_argument(const void* argument, std::size_t size, std::vector<std::uint64_t>& words) {
  if (size != 4 && size != 8) return;
  std::uint64_t value = 0;
  std::memcpy(&value, argument, size);
  if (value <= UINT32_MAX) {
    if (size == 4 || !is_on_the_heap(value)) words.push_back(value);
  } else if (memory_at(*static_cast<void* const*>(argument)) == cudaMemoryTypeHost) {
    throw NotReplayable("a kernel of it uses the host's memory");
  }
}

// Through the driver, since the kernel may belong to another copy of the runtime.
void describe_kernel(cudaGraphNode_t node, std::vector<std::uint64_t>& words) {
  static const auto get_launch =
      driver_function<decltype(cuGraphKernelNodeGetParams)>("cuGraphKernelNodeGetParams", 12000);
  static const auto get_argument =
      driver_function<decltype(cuFuncGetParamInfo)>("cuFuncGetParamInfo", 12040);
  CUDA_KERNEL_NODE_PARAMS launch{};
  if (get_launch(node, &launch) != CUDA_SUCCESS)
    throw DeviceError("CUDA cannot read a kernel node");
  words.insert(words.end(), {reinterpret_cast<std::uintptr_t>(launch.func), launch.gridDimX,
                             launch.gridDimY, launch.gridDimZ, launch.blockDimX, launch.blockDimY,
                             launch.blockDimZ, launch.sharedMemBytes});
  if (launch.func == nullptr || launch.kernelParams == nullptr) return;
  std::size_t offset = 0;
  std::size_t size = 0;
  for (std::size_t i = 0; get_argument(launch.func, i, &offset, &size) == CUDA_SUCCESS; ++i) {
    describe_argument(launch.kernelParams[i], size, words);
  }
}

std::vector<std::uint64_t> describe_node(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check_cuda(cudaGraphNodeGetType(node, &type), reading);
  std::vector<std::uint64_t> words{static_cast<std::uint64_t>(type)};
  if (type == cudaGraphNodeTypeHost) throw NotReplayable("it runs a function on the host");
  if (type == cudaGraphNodeTypeMemcpy) describe_copy(node, words);
  if (type == cudaGraphNodeTypeKernel) describe_kernel(node, words);
  return words;
}

// Those nodes and all their dependencies, except any already in `seen`. Adds them to `seen`.
GraphNodes unseen_behind(GraphNodes waiting, std::set<cudaGraphNode_t>& seen) {
  GraphNodes found;
  while (!waiting.empty()) {
    const cudaGraphNode_t node = waiting.back();
    waiting.pop_back();
    if (!seen.insert(node).second) continue;
    found.push_back(node);
    std::ranges::copy(dependencies_of(node), std::back_inserter(waiting));
  }
  return found;
}

}  // namespace

GraphNodes last_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
             "capturing a graph");
  if (status != cudaStreamCaptureStatusActive)
    throw NotReplayable("it does what a capture forbids");
  return {nodes, nodes + count};
}

CallSignature signature_between(const GraphNodes& before, const GraphNodes& after,
                                std::set<cudaGraphNode_t>& earlier) {
  unseen_behind(before, earlier);  // a side stream's node also depends on the last call's there
  CallSignature signature;
  std::ranges::transform(unseen_behind(after, earlier), std::back_inserter(signature),
                         describe_node);
  std::ranges::sort(signature);
  return signature;
}

}  // namespace perclock::internal
