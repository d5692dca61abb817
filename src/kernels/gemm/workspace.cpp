#include "kernels/gemm/workspace.hpp"

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"

namespace perclock::internal {

std::shared_ptr<std::byte> workspace_for(const WorkspaceLayout& buffers, const Workspace& given,
                                         std::string_view user, Stream stream) {
  if (given.data != nullptr || buffers.bytes == 0) {
    if (given.bytes < buffers.bytes) {
      throw InputError(formatted("workspace: it has {} bytes, and {} needs {} here", given.bytes,
                                 user, buffers.bytes));
    }
    return {std::shared_ptr<void>(), static_cast<std::byte*>(given.data)};
  }
  void* memory = nullptr;
  check_cuda(cudaMallocAsync(&memory, buffers.bytes, stream), "allocating a workspace");
  return {static_cast<std::byte*>(memory), [stream](void* used) { cudaFreeAsync(used, stream); }};
}

}  // namespace perclock::internal
