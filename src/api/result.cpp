#include "perclock/result.hpp"

#include <utility>

#include "core/lookup.hpp"
#include "core/result.hpp"
#include "io/result_file.hpp"
#include "io/terminal.hpp"

namespace perclock {
namespace {

Measurement published(const internal::Result& result, const internal::Measurement& m) {
  const internal::Case& its_case = result.recording.cases[m.case_index];
  return {.name = its_case.name,
          .regime = m.regime,
          .cache = m.cache,
          .launch = its_case.launch,
          .blocks = m.blocks,
          .time_s = m.time_s.optional(),
          .cycles = m.cycles.optional(),
          .clock_hz = m.clock_hz.optional(),
          .flops_per_s = m.flops_per_s.optional(),
          .bytes_per_s = m.bytes_per_s.optional(),
          .efficiency = m.efficiency.optional(),
          .cycles_per_unit = m.cycles_per_unit.optional(),
          .energy_j = m.energy_j.optional(),
          .power_w = m.power_w.optional(),
          .clock_sensitivity = m.clock_sensitivity.optional(),
          .host_s = its_case.eager ? std::optional(its_case.eager->host_s) : std::nullopt,
          .kernel_s = m.kernel_s.optional(),
          .kernels = its_case.trace ? std::optional(its_case.trace->kernels) : std::nullopt};
}

Comparison published(const internal::Result& result, const internal::Comparison& c) {
  return {.baseline = result.recording.cases[0].name,
          .candidate = result.recording.cases[c.candidate].name,
          .regime = c.regime,
          .verdict = c.verdict,
          .speedup = c.speedup.optional(),
          .cycle_speedup = c.cycle_speedup.optional(),
          .clock_ratio = c.clock_ratio.optional()};
}

}  // namespace

Result::Result(std::shared_ptr<const internal::Result> result) : result_(std::move(result)) {}

bool Result::complete() const { return !result_->recording.stop; }

std::vector<Measurement> Result::measurements() const {
  std::vector<Measurement> all;
  for (const auto& each : result_->measurements) all.push_back(published(*result_, each));
  return all;
}

std::vector<Comparison> Result::comparisons() const {
  std::vector<Comparison> all;
  for (const auto& each : result_->comparisons) all.push_back(published(*result_, each));
  return all;
}

std::vector<Finding> Result::findings() const {
  std::vector<Finding> all;
  for (const auto& [code, subject, message, advice, evidence] : result_->findings) {
    all.push_back({std::string(internal::name_of(code)), subject, message, advice, evidence});
  }
  return all;
}

std::vector<std::string> Result::notes() const { return result_->recording.notes; }

Measurement Result::measurement(std::string_view name, std::optional<Regime> regime) const {
  return published(*result_, result_->measurements[measurement_index(*result_, name, regime)]);
}

Comparison Result::comparison(std::string_view candidate, std::optional<Regime> regime) const {
  return published(*result_, result_->comparisons[comparison_index(*result_, candidate, regime)]);
}

Verdict Result::verdict() const { return comparison().verdict; }
std::string Result::text() const { return render_for_terminal(*result_, std::nullopt); }
std::string Result::to_json() const { return result_to_json(*result_); }
void Result::save(const std::filesystem::path& path) const { save_result(*result_, path); }

}  // namespace perclock
