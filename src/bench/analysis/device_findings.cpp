// Findings about the state of the device.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/analysis/telemetry.hpp"
#include "bench/model/method.hpp"
#include "bench/model/wording.hpp"
#include "bench/stats/settling.hpp"

namespace perclock::internal {
namespace {

constexpr double expected_clock_tolerance = 0.01;
constexpr double telemetry_tolerance = 0.02;

bool is_sustained_turn(const Window& window, std::size_t case_index) {
  return window.case_index == case_index && window.regime == Regime::sustained &&
         (window.phase == Phase::warmup || window.phase == Phase::measured);
}

// For each of a case's sustained blocks, how far its clock lay from the period before it.
std::vector<double> clock_movements(std::span<const Window> windows, std::size_t case_index) {
  std::vector<double> movements;
  std::size_t run_start = 0;  // where the case last took over the device
  std::size_t measured = 0;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    if (!is_sustained_turn(windows[i], case_index)) {
      run_start = i + 1;
    } else if (windows[i].phase == Phase::measured) {
      ++measured;
      const bool continues = i + 1 < windows.size() && windows[i + 1].case_index == case_index &&
                             windows[i + 1].block == windows[i].block;
      if (continues) continue;
      const auto run = windows.subspan(run_start, i + 1 - run_start);
      if (const auto movement = clock_movement(run, measured)) movements.push_back(*movement);
      measured = 0;
    }
  }
  return movements;
}

std::optional<Finding> still_moving(const Recording& recording, std::size_t case_index) {
  const std::vector<double> movements = clock_movements(recording.windows, case_index);
  const auto moving =
      std::ranges::count_if(movements, [](double each) { return each > settled_tolerance; });
  if (moving == 0) return std::nullopt;
  const std::string& name = recording.cases[case_index].name;
  const double worst = std::ranges::max(movements);
  return Finding{
      .code = FindingCode::not_settled,
      .subject = name,
      .message = formatted("The clock of {} was still moving in {} of {} blocks, by up to {} "
                           "from one second to the next.",
                           in_quotes(name), moving, movements.size(), format_percent(worst)),
      .advice = "Give the run a larger budget, so that each case has longer to settle.",
      .evidence = {{"movement", worst}, {"moving_blocks", static_cast<double>(moving)}}};
}

std::optional<Finding> missed_clock(const Recording& recording, std::size_t case_index,
                                    double expected_hz) {
  int windows = 0;
  int missed = 0;
  double furthest_hz = expected_hz;
  for (const Window& window : recording.windows) {
    if (window.case_index != case_index || window.phase != Phase::measured) continue;
    if (!window.timing.cycles) continue;
    ++windows;
    const double clock_hz = *window.timing.cycles / window.timing.elapsed_s;
    if (std::abs(clock_hz / expected_hz - 1) <= expected_clock_tolerance) continue;
    ++missed;
    if (std::abs(clock_hz - expected_hz) > std::abs(furthest_hz - expected_hz)) {
      furthest_hz = clock_hz;
    }
  }
  if (missed == 0) return std::nullopt;
  const std::string& name = recording.cases[case_index].name;
  return Finding{
      .code = FindingCode::not_settled,
      .subject = name,
      .message = formatted("{} missed the expected {} in {} of {} windows, at worst with {}.",
                           in_quotes(name), format_mhz(expected_hz), missed, windows,
                           format_mhz(furthest_hz)),
      .advice = "Check that the clock is locked. If it is, the load pulls it down: lock it lower.",
      .evidence = {{"expected_hz", expected_hz},
                   {"furthest_hz", furthest_hz},
                   {"missed_windows", missed},
                   {"windows", windows}}};
}

Finding counter_disagrees(const Recording& recording, const CounterFault& fault) {
  const std::string& name = recording.cases[fault.case_index].name;
  const Known<double>& counter_w = fault.counter_w;
  Finding finding{
      .code = FindingCode::telemetry_disagrees,
      .subject = name,
      .message = formatted("NVML's energy counter {} where its power readings gave {}, for {}.",
                           counter_w ? "gave " + format_si(*counter_w, "W", 3) : counter_w.reason(),
                           format_si(fault.readings_w, "W", 3), in_quotes(name)),
      .advice =
          "perclock takes power and energy from the readings. Do not rely on the energy "
          "counter of this card.",
      .evidence = {{"readings_w", fault.readings_w}}};
  if (counter_w) finding.evidence["counter_w"] = *counter_w;
  return finding;
}

}  // namespace

Findings find_other_work(const Result& result) {
  const std::optional<OtherWork>& work = result.recording.other_work;
  if (!work) return {};
  constexpr std::size_t most_names = 3;
  std::vector<std::string> names;
  for (const std::string& kernel : work->kernels) {
    if (names.size() < most_names) names.push_back(short_name({.name = kernel}));
  }
  if (work->kernels.size() > most_names)
    names.push_back(formatted("{} more", work->kernels.size() - most_names));
  return {{.code = FindingCode::shared_device,
           .subject = result.recording.environment.device.name,
           .message = names.empty() && is_crowded(result.recording)
                          ? "Other work was filling the GPU."
                          : formatted("Another thread of this process was running {} on the GPU.",
                                      names.empty() ? "work" : listed(names)),
           .advice = "That work is in both the time and the cycles. Stop it, and measure again."}};
}

Findings find_shared_device(const Result& result) {
  if (!result.recording.telemetry) return {};
  int most = 0;
  int checks = 0;
  int shared = 0;
  for (const TelemetrySample& sample : result.recording.telemetry->samples) {
    if (!sample.other_processes) continue;
    most = std::max(most, *sample.other_processes);
    ++checks;
    if (*sample.other_processes > 0) ++shared;
  }
  if (most == 0) return {};
  return {{.code = FindingCode::shared_device,
           .subject = result.recording.environment.device.name,
           .message = formatted("{} other {} had the GPU open, in {} of {} checks.", most,
                                most == 1 ? "process" : "processes", shared, checks),
           .advice = "Its work, if it did any, is in both the time and the cycles. Find it with "
                     "nvidia-smi, stop it, and measure again.",
           .evidence = {{"other_processes", most}, {"shared_checks", shared}, {"checks", checks}}}};
}

Findings find_not_settled(const Result& result) {
  const Recording& recording = result.recording;
  Findings findings;
  for (std::size_t i = 0; i < recording.cases.size(); ++i) {
    if (const auto finding = still_moving(recording, i)) findings.push_back(*finding);
    if (const auto expected_hz = recording.settings.expect_clock_hz) {
      if (const auto finding = missed_clock(recording, i, *expected_hz)) {
        findings.push_back(*finding);
      }
    }
  }
  return findings;
}

Findings find_telemetry_disagrees(const Result& result) {
  const auto error = [](const Measurement& m) {
    return m.nvml_clock_hz && m.clock_hz ? std::abs(*m.nvml_clock_hz / m.clock_hz->value - 1) : 0;
  };
  // Only the worst case of each regime is reported.
  Findings findings;
  for (const RegimeRun& run : result.recording.regimes) {
    const Measurement* worst = nullptr;
    for (const Measurement& m : result.measurements) {
      if (m.regime == run.regime && (worst == nullptr || error(m) > error(*worst))) worst = &m;
    }
    if (worst == nullptr || error(*worst) <= telemetry_tolerance) continue;
    const double nvml_hz = *worst->nvml_clock_hz;
    const double counted_hz = worst->clock_hz->value;
    findings.push_back(
        {.code = FindingCode::telemetry_disagrees,
         .subject = result.recording.environment.device.name,
         .message =
             formatted("NVML read {} where {} counted {} {}: {} too {}.", format_mhz(nvml_hz),
                       in_quotes(result.recording.cases[worst->case_index].name),
                       format_mhz(counted_hz), when(run.regime), format_percent(error(*worst)),
                       nvml_hz > counted_hz ? "high" : "low"),
         .advice = "perclock uses the counted clock. Do not divide by nvidia-smi's on this card.",
         .evidence = {{"nvml_hz", nvml_hz}, {"counted_hz", counted_hz}}});
  }
  if (const auto fault = counter_fault(result.recording)) {
    findings.push_back(counter_disagrees(result.recording, *fault));
  }
  return findings;
}

}  // namespace perclock::internal
