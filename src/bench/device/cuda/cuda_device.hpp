#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "base/known.hpp"
#include "bench/device/device.hpp"

namespace perclock::internal {

/// A GPU by CUDA's index, or by its GPU- or MIG- UUID, of which an unambiguous start is enough.
using GpuId = std::variant<int, std::string>;

/// The number of GPUs that CUDA offers, or why it offers none.
Known<int> count_gpus();

/// CUDA's index of the GPU. Throws if there is no such GPU.
int gpu_index(const GpuId& id);

/// What CUDA says of it, without making a context.
DeviceInfo describe_gpu(int index);

/// While it is open, the GPU is the calling thread's current one. Without `stream` it makes its
/// own.
std::unique_ptr<Device> open_cuda_device(const GpuId& id, std::optional<Stream> stream = {});

}  // namespace perclock::internal
