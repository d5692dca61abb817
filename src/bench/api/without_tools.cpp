#include "bench/workloads/extensions.hpp"

namespace perclock::internal {

std::vector<WorkloadKind> added_workload_kinds() { return {}; }

MeasuredPeaks load_peaks(const std::filesystem::path& path) {
  throw InputError(path.string() +
                   ": perclock::bench reads no peak files; link perclock::perclock");
}

GpuQuantizer gpu_quantizer() { return nullptr; }

}  // namespace perclock::internal
