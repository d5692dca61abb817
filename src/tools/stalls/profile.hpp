#pragma once

// Nsight Compute's warp samples: where a kernel's warps were, and why they stalled.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/analysis/sass.hpp"
#include "bench/model/enums.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

using SamplesByReason = std::map<std::string, std::uint64_t>;

/// A pass of shared memory is a wavefront. Bank conflicts make more than the ideal.
struct Wavefronts {
  std::uint64_t actual = 0;
  std::uint64_t ideal = 0;
};

struct InstructionCounts {
  std::uint64_t samples = 0;
  std::uint64_t executed = 0;  ///< by warps
  Wavefronts shared;
  SamplesByReason reasons;
};

/// One launch. The two lists run side by side.
struct KernelCapture {
  std::string name;
  std::vector<Instruction> code;
  std::vector<InstructionCounts> counts;
  bool counts_wavefronts = false;
};

/// Against the main loop. Code `beside` it neither leads to it nor follows from it, as a
/// producer warp's. A kernel without a loop is one `whole`.
PERCLOCK_ENUM(Region, before, loop, after, beside, whole)

struct RegionSamples {
  Region region = Region::whole;
  int instructions = 0;
  std::uint64_t samples = 0;
  SamplesByReason reasons;
};

/// Offsets are in bytes from the kernel's start.
struct LoopSamples {
  std::uint64_t offset = 0;  ///< of its first instruction outside the loops within it
  int instructions = 0;
  int depth = 1;
  bool holds_main_loop = false;
  Region region = Region::whole;
  std::uint64_t trips = 0;    ///< of all warps
  std::uint64_t samples = 0;  ///< as the next, with those of the loops inside
  std::uint64_t tensor_executed = 0;
};

struct Hotspot {
  std::uint64_t offset = 0;
  std::string text;
  Region region = Region::whole;
  InstructionCounts counts;
};

struct KernelStalls {
  std::string name;
  std::uint64_t samples = 0;
  std::uint64_t executed = 0;
  std::uint64_t tensor_executed = 0;
  Known<LoopSamples> main_loop;
  std::vector<RegionSamples> regions;
  std::vector<LoopSamples> loops;  ///< that ran, and do more than wait
  std::vector<Hotspot> hottest;
  Known<Wavefronts> shared;
  std::vector<Hotspot> conflicts;  ///< the worst first
};

struct StallProfile {
  std::string source;                 ///< the workload, the command or the file
  std::vector<KernelStalls> kernels;  ///< those that executed the most instructions first
};

inline constexpr std::string_view stalls_schema = "perclock-stalls/1";

Listing listing_of(const StallProfile& profile);
std::string to_json(const StallProfile& profile, const std::vector<std::string>& summary);
Listing read_stalls_file(const JsonNode& file);

}  // namespace perclock::internal
