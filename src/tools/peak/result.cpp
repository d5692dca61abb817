#include "tools/peak/result.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/format.hpp"
#include "bench/analysis/sass.hpp"

namespace perclock::internal {

LoopCount count_loop(std::span<const Instruction> code, std::string_view opcode, int depth) {
  const Flow flow(code);
  const std::vector<Loop> loops = flow.loops();
  LoopCount most;
  for (const Loop& loop : loops) {
    const auto encloses = [&](const Loop& other) { return contains(other, loop.header); };
    if (std::ranges::count_if(loops, encloses) != depth) continue;
    LoopCount count;
    const auto add = [&](std::size_t index) {
      ++count.instructions;
      if (!has_opcode(code[index], opcode)) return;
      ++count.per_trip;
      count.mnemonic = mnemonic_of(code[index]);
    };
    for (const std::size_t index : loop.body) {
      add(index);
      std::ranges::for_each(flow.callee(index), add);
    }
    if (count.per_trip > most.per_trip) most = count;
  }
  return most;
}

std::optional<std::string> defect_of(const ProbeResult& probe) {
  if (probe.check && probe.check->wrong > 0)
    return "its sums are wrong: " + probe.check->first_wrong.value_or("");
  for (const LoopCount& count : probe.sass.optional().value_or(std::vector<LoopCount>{})) {
    if (count.per_trip == probe.expected_per_trip) continue;
    return formatted("the compiler left {} {} of {}", count.per_trip, probe.opcode.value_or(""),
                     probe.expected_per_trip.value_or(0));
  }
  return std::nullopt;
}

double claimed_rate(const ProbeResult& probe, const ProbeRun& run) {
  return probe.flop_per_warp.value_or(0) * static_cast<double>(run.instructions) * run.warps /
         run.cycles;
}

const ProbeRun* best_run(const ProbeResult& probe) {
  if (probe.runs.empty()) return nullptr;
  return &*std::ranges::max_element(probe.runs, {}, [&](const ProbeRun& run) {
    return std::tuple(run.sms, !run.zeros, claimed_rate(probe, run));
  });
}

ProbeRates rates_of(const ProbeResult& probe, bool zeros) {
  std::optional<std::string> reason = probe.reason ? probe.reason : defect_of(probe);
  if (!reason && probe.is_control) reason = "a control's rate is not to be believed";
  const ProbeRun* const best = best_run(probe);
  if (reason || best == nullptr) {
    const Unknown unknown{reason.value_or("it did not run")};
    return {unknown, unknown};
  }

  ProbeRates rates;
  const int fewest_warps = std::ranges::min(probe.runs, {}, &ProbeRun::warps).warps;
  for (const ProbeRun& run : probe.runs) {
    if (run.zeros != zeros || run.sms != best->sms) continue;
    if (run.warps == best->warps && run.chains == best->chains)
      rates.flop_per_clk_sm = claimed_rate(probe, run);
    if (run.warps == fewest_warps && run.chains == 1)
      rates.latency_cycles = run.cycles / static_cast<double>(run.instructions);
  }
  return rates;
}

std::vector<MeasuredPeak> measured_peaks(const PeakResult& result) {
  std::vector<MeasuredPeak> peaks;
  for (const ProbeResult& probe : result.probes) {
    const Known<double> rate = rates_of(probe, /*zeros=*/false).flop_per_clk_sm;
    if (!probe.fastest_for || !probe.sass || !rate) continue;
    // A desktop has the GPU open and mostly idles. Work beside a probe would not slow two runs
    // alike.
    const Known<double> again = rates_of(probe, /*zeros=*/true).flop_per_clk_sm;
    if (!result.shared_device || (again && std::abs(*again / *rate - 1) < 0.005))
      peaks.push_back({*probe.fastest_for, *rate, probe.name});
  }
  return peaks;
}

}  // namespace perclock::internal
