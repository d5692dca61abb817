#pragma once

// Runs Nsight Compute.

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

struct Profiled {
  std::vector<std::string> command;
  std::optional<std::string> kernel;  ///< a part of the kernels' names
  bool marks_its_range = false;       ///< it calls `in_profiled_range`, and only that is sampled
};

/// The CSV of the source page, for the first launch of each kernel, or the marked range. It leaves
/// the clocks alone. Throws DeviceError, which says how to get a missing tool or permission.
std::string capture_samples(const Profiled& target);

void in_profiled_range(const std::function<void()>& launches);

}  // namespace perclock::internal
