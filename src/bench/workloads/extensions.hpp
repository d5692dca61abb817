#pragma once

// What the tools add to the benchmark core. The library perclock::bench has no tools, and takes
// bench/api/without_tools.cpp in their place.

#include <filesystem>
#include <vector>

#include "bench/model/recording.hpp"
#include "bench/workloads/catalog.hpp"

namespace perclock::internal {

std::vector<WorkloadKind> added_workload_kinds();

/// The peaks in a file that `perclock peak` wrote. Throws InputError, which names it.
MeasuredPeaks load_peaks(const std::filesystem::path& path);

}  // namespace perclock::internal
