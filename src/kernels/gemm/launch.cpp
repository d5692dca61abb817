#include "kernels/gemm/launch.hpp"

#include <array>
#include <utility>

#include "base/cuda/runtime.hpp"

namespace perclock::internal {
namespace {

// A capture's id, and its node.
using CapturedNode = std::pair<unsigned long long, cudaGraphNode_t>;

// What the stream's next launch would follow, if it is being captured and that is one node.
std::optional<CapturedNode> last_node_of(Stream stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &id, nullptr, &nodes, &edges, &count),
             "asking whether a stream is captured");
  if (status != cudaStreamCaptureStatusActive || count != 1) return std::nullopt;
  return CapturedNode{id, nodes[0]};
}

// Code for sm_80 has no wait, also where the driver has compiled it for a newer GPU.
bool waits_for_previous_grid(const GemmLaunch& launch) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, launch.kernel), launch.what);
  return attributes.ptxVersion >= 90;
}

}  // namespace

cudaLaunchAttribute cluster_of(unsigned blocks) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {blocks, 1, 1};
  return attribute;
}

void launch_gemm(const GemmLaunch& launch, std::span<void*> arguments,
                 std::optional<bool> dependent, Stream stream) {
  // After a kernel that never releases its dependents, such a launch is slower than a plain one.
  thread_local std::optional<CapturedNode> last_gemm;
  const bool follows_gemm = last_gemm && last_node_of(stream) == last_gemm;

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (launch.cluster > 1) attributes.at(count++) = cluster_of(launch.cluster);
  if (dependent.value_or(follows_gemm) && waits_for_previous_grid(launch)) {
    attributes.at(count).id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes.at(count++).val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{launch.blocks, dim3(launch.threads), launch.shared_bytes,
                                  stream,        attributes.data(),    count};
  check_cuda(cudaLaunchKernelExC(&config, launch.kernel, arguments.data()), launch.what);
  last_gemm = last_node_of(stream);
}

}  // namespace perclock::internal
