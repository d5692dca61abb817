#include "tools/diff/run_times.hpp"

#include <array>
#include <cmath>
#include <map>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/telemetry.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

std::vector<Finding> doubts_about(const Row& row) {
  using enum FindingCode;
  constexpr std::array doubting{escaped_stream, host_bound,          above_peak,
                                cache_resident, degenerate_operands, not_settled};
  std::vector<Finding> doubts;
  for (const Finding& each : row.result->findings) {
    if (each.subject == row.its_case->name && std::ranges::count(doubting, each.code) > 0)
      doubts.push_back(each);
  }
  return doubts;
}

TimedCase timed_case(const Row& row) {
  const Recording& recording = row.result->recording;
  const Measurement& m = *row.measurement;
  return {.way = m.regime,
          .device = recording.environment.device,
          .work = row.its_case->description,
          .cache = m.cache,
          .time_s = *m.time_s,
          .cycles = m.cycles,
          .clock_sensitivity = m.clock_sensitivity,
          .locked_clock_hz = recording.settings.expect_clock_hz,
          .includes_host = row.its_case->launch == Launch::direct,
          .is_traced = row.its_case->launch == Launch::traced,
          .slowed_by_heat = is_slowed_by_heat(recording),
          .shared_device = has_finding(*row.result, FindingCode::shared_device),
          .doubts = doubts_about(row)};
}

DiffSide side_of(const Study& study, const std::string& source) {
  DiffSide side{.source = source};
  if (study.stop) side.stop = study.stop->message;
  if (study.groups.empty()) return side;
  const Environment& environment = study.groups[0].result.recording.environment;
  side.device = environment.device.name;
  side.hostname = environment.hostname;
  side.started = environment.started;
  return side;
}

// A batch is timed as a whole, so it has no noise of its own: only the spread between runs counts.
std::optional<Estimate> time_of(const NvbenchFigure& figure, NvbenchTime which) {
  const double mean = figure.mean_s;
  if (figure.samples < 2) return std::nullopt;
  if (which == NvbenchTime::batch) return Estimate{mean, mean, mean};
  if (!figure.noise) return std::nullopt;
  const double reach = half_width(*figure.noise, figure.samples, /*alpha=*/0.05);
  return Estimate{mean, mean * std::exp(-reach), mean * std::exp(reach)};
}

}  // namespace

RunTimes times_of(const Study& study, const std::string& source) {
  RunTimes run{side_of(study, source)};
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    for (const StudyCase& each : study.experiments[i].cases) {
      const std::string name = full_name(study, i, each.name);
      if (!places.try_emplace(name, run.cases.size()).second)
        throw InputError(formatted("{}: two of its cases are named {}", source, in_quotes(name)));
      run.cases.push_back({name});
    }
  }
  for (const Failure& each : study.failures) {
    const auto place = places.find(full_name(study, each.experiment, each.name));
    if (place != places.end()) run.cases[place->second].failure = each.message;
  }
  const std::vector<Row> rows = rows_of(study);
  for (const Regime regime : {Regime::sustained, Regime::interleaved, Regime::from_idle}) {
    for (const Row& row : rows) {
      const Measurement& m = *row.measurement;
      if (m.regime != regime) continue;
      CaseTimes& times = run.cases[places.at(
          full_name(study, study.groups[row.group].experiment, row.planned->name))];
      times.was_reached = true;
      times.is_invalid |= is_invalid(row.result->recording, m.case_index);
      times.is_diagnostic |= row.its_case->description.diagnostic;
      const bool repeats =
          !times.timed.empty() && std::get<Regime>(times.timed.back().way) == regime;
      if (m.time_s && has_interval(*m.time_s) && !repeats) times.timed.push_back(timed_case(row));
    }
  }
  return run;
}

RunTimes times_of(const NvbenchRun& run, const std::string& source) {
  RunTimes times{{.source = source, .tool = Origin::nvbench}};
  if (!run.device_names.empty()) times.side.device = listed(run.device_names);
  for (const NvbenchState& state : run.states) {
    CaseTimes each{.name = state.name,
                   .failure = state.failure,
                   .skipped = state.skipped,
                   .was_reached = true};
    for (const auto& [which, figure] : state.figures) {
      if (const std::optional<Estimate> time_s = time_of(figure, which)) {
        each.timed.push_back({.way = which,
                              .device = state.device,
                              .time_s = *time_s,
                              .cycles = Unknown{"nvbench counts no cycles"},
                              .nvbench_clock_hz = figure.clock_hz});
      }
    }
    times.cases.push_back(std::move(each));
  }
  return times;
}

}  // namespace perclock::internal
