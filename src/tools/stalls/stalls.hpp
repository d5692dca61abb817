#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bench/run/job.hpp"
#include "tools/stalls/profile.hpp"

namespace perclock::internal {

struct StallsChoice {
  std::optional<std::string> kernel;  ///< a part of its name
  std::optional<std::uint64_t> loop_offset;
};

/// From Nsight Compute's CSV. Throws InputError with the cause alone.
StallProfile profile_from(std::string source, std::string_view csv, const StallsChoice& choice);

/// For a process under Nsight Compute: warms the request's workload up, and marks one call.
void call_for_profiler(const Request& request);

}  // namespace perclock::internal
