#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/workload.hpp"
#include "workloads/workshop.hpp"

namespace perclock::internal {

/// What a workload's defaults and limits depend on.
struct RecipeTarget {
  // NOLINTNEXTLINE(google-explicit-constructor)
  RecipeTarget(DeviceKind device) : kind(device) {}

  DeviceKind kind;

  /// The side of the default `gemm`. Asking starts CUDA, which a script may yet want to set up.
  std::function<int()> gemm_size = [is_gpu = kind == DeviceKind::cuda] {
    return is_gpu ? 8192 : 256;
  };
};

/// A specification that has been read and found sound, but not yet given a device.
struct Recipe {
  std::optional<std::string> name;
  std::vector<std::string> terms;  ///< the kind, then each "key=value", defaults spelt out
  bool is_callable = false;        ///< it has no buffers that perclock could rotate

  /// Completes the description, which arrives with its `workload` set.
  std::function<std::unique_ptr<Workload>(Workshop&, Description)> build;
};

}  // namespace perclock::internal
