#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "bench/device/cuda/cuda_device.hpp"
#include "bench/device/device.hpp"
#include "bench/workloads/recipe.hpp"

namespace perclock::internal {

struct DeviceChoice {
  std::optional<GpuId> gpu = 0;  ///< empty for the host
};

inline DeviceKind kind_of(const DeviceChoice& choice) {
  return choice.gpu ? DeviceKind::cuda : DeviceKind::host;
}

/// Reads "host", "cuda" (the calling thread's current GPU), "cuda:N", "GPU-uuid" or "MIG-uuid".
DeviceChoice parse_device(std::string_view text);

/// Sized to the GPU, if there is one. It is not opened.
RecipeTarget recipe_target(const DeviceChoice& choice);

std::unique_ptr<Device> open_device(const DeviceChoice& choice, std::optional<Stream> stream = {});

}  // namespace perclock::internal
