#pragma once

// What the tools add to the benchmark core. The library perclock::bench has no tools, and takes
// bench/api/without_tools.cpp in their place.

#include <filesystem>
#include <vector>

#include "bench/model/recording.hpp"
#include "bench/workloads/catalog.hpp"
#include "formats/matrix.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

std::vector<WorkloadKind> added_workload_kinds();

/// The peaks in a file that `perclock peak` wrote. Throws InputError, which names it.
MeasuredPeaks load_peaks(const std::filesystem::path& path);

/// Makes large NVFP4 operands sooner than the host does, with the same bytes. It may be null.
using GpuQuantizer = void (*)(const Matrix&, const nvfp4::Quantized&);
GpuQuantizer gpu_quantizer();

}  // namespace perclock::internal
