#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/errors.hpp"

namespace perclock::internal {

/// Throws DeviceError unless the call succeeded. `doing` completes "CUDA failed while ...".
inline void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it
  const std::string message = "CUDA failed while " + std::string(doing) + ": " +
                              cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")";
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw DeviceError(message);
}

template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

template <class Handle, auto Destroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using CudaStream = Owner<cudaStream_t, cudaStreamDestroy>;
using CudaEvent = Owner<cudaEvent_t, cudaEventDestroy>;
using CapturedGraph = Owner<cudaGraph_t, cudaGraphDestroy>;
using CudaGraph = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceMemory = Owner<void*, cudaFree>;
using MappedMemory = Owner<void*, cudaFreeHost>;

/// A blocking stream: it synchronizes with the default stream, so stray work there is still timed.
CudaStream create_stream();

/// An event for ordering only, with timing disabled.
CudaEvent create_event();

/// Uninitialised.
DeviceMemory allocate_on_device(std::size_t bytes);

DeviceMemory copy_to_device(const void* from, std::size_t bytes);

/// Within the host's memory; or with a stream, which it synchronizes, between any two places.
void copy_and_wait(void* to, const void* from, std::size_t bytes,
                   std::optional<cudaStream_t> stream);

/// Zeroed host memory that kernels can address by the same pointer.
MappedMemory allocate_mapped(std::size_t bytes);

/// What `enqueue` puts on the stream. If that cannot be captured, this throws DeviceError or what
/// `enqueue` threw, and leaves the stream usable.
CapturedGraph capture_graph(cudaStream_t stream, const std::function<void()>& enqueue);

bool is_capturing(cudaStream_t stream);

/// Of the graph that the stream is capturing. It expires soon after that graph, and all that were
/// made from it, are destroyed.
std::weak_ptr<void> lifetime_of_capture(cudaStream_t stream);

std::size_t count_nodes(const CapturedGraph& graph);

/// Ready to be launched on the stream.
CudaGraph upload_graph(const CapturedGraph& graph, cudaStream_t stream);

/// Records all the work that any stream of the current context has been given.
void record_context(const CudaEvent& event);

/// Makes all later work of the current context, on any stream, wait for the event.
void hold_context(const CudaEvent& event);

/// Waits for every stream of the current GPU. `doing` is as for check_cuda.
void wait_for_device(std::string_view doing = "running a workload");

int current_device();

/// An attribute of the current device.
int device_attribute(cudaDeviceAttr attribute);

/// Of the current device, as in sm_90.
int compute_capability();

}  // namespace perclock::internal
