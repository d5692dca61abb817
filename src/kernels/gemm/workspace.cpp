#include "kernels/gemm/workspace.hpp"

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"

namespace perclock::internal {

std::shared_ptr<std::byte> workspace_for(const Room& room, const Workspace& given,
                                         std::string_view user, Stream stream) {
  if (given.data != nullptr || room.bytes == 0) {
    if (given.bytes < room.bytes) {
      throw InputError(formatted("workspace: it has {} bytes, and {} needs {} here", given.bytes,
                                 user, room.bytes));
    }
    return {std::shared_ptr<void>(), static_cast<std::byte*>(given.data)};
  }
  void* memory = nullptr;
  check_cuda(cudaMallocAsync(&memory, room.bytes, stream), "allocating a workspace");
  return {static_cast<std::byte*>(memory), [stream](void* used) { cudaFreeAsync(used, stream); }};
}

}  // namespace perclock::internal
