#pragma once

// What `perclock peak` observed, and the figures derived from it.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/analysis/sass.hpp"
#include "bench/model/enums.hpp"
#include "bench/model/result.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(ProbeStatus, native, emulated, unsupported)

/// What the compiler left of one kernel's loop.
struct LoopCount {
  int chains = 0;
  int per_trip = 0;      ///< of the expected opcode
  int instructions = 0;  ///< of any opcode
  std::optional<std::string> mnemonic;
};

/// One point of a sweep. A block has an SM to itself.
struct ProbeRun {
  bool zeros = false;
  int sms = 0;
  int warps = 0;
  int chains = 0;
  std::int64_t instructions = 0;  ///< that each warp issued
  double cycles = 0;              ///< the mean of the SMs', in the median of three launches
};

struct ProbeResult {
  std::string name;
  std::string ptx;
  ProbeStatus status = ProbeStatus::unsupported;
  std::optional<std::string> reason;  ///< why it is unsupported
  bool sparse = false;
  bool is_control = false;
  std::optional<Arithmetic>
      fastest_for;  ///< if the architecture has nothing faster for these types
  std::optional<std::string> opcode;
  std::optional<int> expected_per_trip;
  std::optional<double> flop_per_warp;  ///< in one instruction; dense-equivalent if it is sparse
  Known<std::vector<LoopCount>> sass;
  Known<Check> check;
  std::vector<ProbeRun> runs;
};

/// A stream of reads, or lookups in a table in shared memory.
struct MemoryProbe {
  std::string name;
  std::uint64_t bytes = 0;  ///< of the buffer or the table
  Known<double> bytes_per_s;
  Known<double> bytes_per_clk_sm;
  Known<double> lookups_per_clk_sm;
  Known<double> latency_cycles;
  Check check;
};

struct PeakResult {
  std::string arch;
  std::optional<Environment> environment;  ///< none for a list, which runs nothing
  std::vector<ProbeResult> probes;
  std::vector<MemoryProbe> memory;
  std::vector<Result> sustained;  ///< each compares one probe on random operands and on zeros
  bool shared_device = false;
  std::vector<std::string> notes;
  std::optional<Stop> stop;
};

/// Counts in the loop that lies `depth` deep, with the subroutines that it calls. Work that the
/// compiler lifted out of that loop is not counted.
LoopCount count_loop(std::span<const Instruction> code, std::string_view opcode, int depth);

/// Why the probe's rate would be false: wrong sums, or a loop that lacks some of its work.
std::optional<std::string> defect_of(const ProbeResult& probe);

/// What the source asked for, over the cycles that it took.
double claimed_rate(const ProbeResult& probe, const ProbeRun& run);

/// The fastest run on all SMs, on random operands if it had any. Null if it never ran.
const ProbeRun* best_run(const ProbeResult& probe);

struct ProbeRates {
  Known<double> flop_per_clk_sm;
  Known<double> latency_cycles;  ///< from one instruction's issue to the next one's that needs it
};

ProbeRates rates_of(const ProbeResult& probe, bool zeros);

/// Those that may stand in for a nominal peak.
std::vector<MeasuredPeak> measured_peaks(const PeakResult& result);

inline constexpr std::string_view peak_schema = "perclock-peak/1";

Listing listing_of(const PeakResult& result);
std::string to_json(const PeakResult& result, const std::vector<std::string>& summary);
Listing read_peak_file(const JsonNode& file);

}  // namespace perclock::internal
