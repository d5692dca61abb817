#include "perclock/result.hpp"

#include <utility>

#include "bench/analysis/lookup.hpp"
#include "bench/analysis/tuning.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/report/report.hpp"
#include "bench/report/terminal.hpp"

namespace perclock {
namespace {

Measurement measurement_of(const internal::Row& row) {
  const internal::Case& its_case = *row.its_case;
  const internal::Measurement& m = *row.measurement;
  std::map<std::string, std::string> factors;
  for (const auto& [key, value] : row.planned->factors) factors[key] = value;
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
          .kernels = its_case.trace ? std::optional(its_case.trace->kernels) : std::nullopt,
          .experiment = row.experiment->name,
          .factors = factors,
          .outputs_checked = m.outputs_checked,
          .overlapped_s = m.overlapped_s.optional(),
          .dram_share = m.dram_share.optional()};
}

Comparison comparison_of(const internal::Row& row, const internal::Pair& pair) {
  const internal::Comparison& c = pair.comparison;
  return {.baseline = pair.baseline,
          .candidate = row.its_case->name,
          .regime = c.regime,
          .verdict = c.verdict,
          .speedup = c.speedup.optional(),
          .cycle_speedup = c.cycle_speedup.optional(),
          .clock_ratio = c.clock_ratio.optional(),
          .loop_speedup = c.loop_speedup.optional()};
}

}  // namespace

Result::Result(std::shared_ptr<const internal::Study> study) : study_(std::move(study)) {}

bool Result::complete() const { return !study_->stop; }

std::vector<Measurement> Result::measurements() const {
  std::vector<Measurement> all;
  for (const internal::Row& row : distinct_rows_of(*study_)) all.push_back(measurement_of(row));
  return all;
}

std::vector<Comparison> Result::comparisons() const {
  std::vector<Comparison> all;
  const std::vector<internal::Row> rows = distinct_rows_of(*study_);
  for (std::size_t i = 0; const auto& pair : pairs_of(*study_, rows)) {
    const internal::Row& row = rows[i++];
    if (pair) all.push_back(comparison_of(row, *pair));
  }
  return all;
}

std::vector<Finding> Result::findings() const {
  std::vector<Finding> all;
  for (const auto& [code, subject, message, advice, evidence] : findings_of(*study_)) {
    all.push_back({std::string(internal::name_of(code)), subject, message, advice, evidence});
  }
  return all;
}

std::vector<Failure> Result::failures() const {
  std::vector<Failure> all;
  for (const internal::Failure& each : study_->failures) all.push_back({each.name, each.message});
  return all;
}

std::optional<std::string> Result::best() const {
  const std::optional<internal::Pick> pick = pick_of(*study_);
  return pick ? std::optional(pick->best.its_case->name) : std::nullopt;
}

std::vector<std::string> Result::notes() const { return notes_of(*study_); }

Measurement Result::measurement(std::string_view name, std::optional<Regime> regime) const {
  return measurement_of(
      distinct_rows_of(*study_)[look_up_measurement(*study_, {std::string(name), regime})]);
}

Comparison Result::comparison(std::string_view candidate, std::optional<Regime> regime) const {
  const auto [row, pair] = look_up_comparison(*study_, {std::string(candidate), regime});
  return comparison_of(row, pair);
}

Verdict Result::verdict() const { return comparison().verdict; }
std::string Result::text() const { return render_for_terminal(*study_, std::nullopt); }
std::string Result::details() const {
  return render_for_terminal(*study_, std::nullopt, internal::Length::whole);
}
std::string Result::to_json() const { return render(*study_, internal::Format::json); }
void Result::save(const std::filesystem::path& path) const { save_study(*study_, path); }

}  // namespace perclock
