#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "formats/checkpoint.hpp"
#include "tools/inspect/inspection.hpp"

namespace perclock::internal {

struct InspectRequest {
  std::string path;
  std::vector<std::string> patterns;  ///< a name must hold one of them; * and ? are wildcards
  std::size_t threads = 0;            ///< 0 is one for each core that the process may use

  // Both are called on the calling thread.
  std::function<void(std::uint64_t done_bytes, std::uint64_t bytes)> on_progress = [](auto...) {};
  std::function<bool()> stop_requested = [] { return false; };
};

/// Reads each weight once, in pieces. If it is stopped, it keeps those that it finished.
Inspection inspect_checkpoint(const Checkpoint& checkpoint, const InspectRequest& request);

}  // namespace perclock::internal
