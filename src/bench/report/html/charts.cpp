#include "bench/report/html/charts.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/pairs.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

using Json = nlohmann::json;

// More would show no more, and slow the page.
constexpr std::size_t most_timeline_points = 60'000;
constexpr std::size_t most_points_a_run = 3'000;

// Seven digits are plenty, and keep the file small.
Json rounded(std::optional<double> value) {
  return value && std::isfinite(*value) ? Json(std::stod(formatted("{:.7g}", *value))) : Json();
}

Json triple(const Known<Estimate>& figure) {
  if (!figure) return nullptr;
  const bool bounded = has_interval(*figure);
  return {rounded(figure->value), rounded(bounded ? figure->low : figure->value),
          rounded(bounded ? figure->high : figure->value)};
}

Json points_of(const std::vector<Row>& rows) {
  Json points = Json::array();
  for (const Row& row : rows) {
    const Measurement& m = *row.measurement;
    points.push_back({{"name", printable(row.its_case->name)},
                      {"regime", in_words(m.regime)},
                      {"window", rounded(row.its_case->window_s)},
                      {"time", triple(m.time_s)},
                      {"cycles", triple(m.cycles)},
                      {"clock", triple(m.clock_hz)},
                      {"flops", triple(m.flops_per_s)},
                      {"bytes", triple(m.bytes_per_s)}});
  }
  return points;
}

Json timeline_of(const Recording& recording, std::size_t most_points) {
  const auto thinned = [&](const auto& all, auto point) {
    Json points = Json::array();
    // Odd, so that it does not fall in step with the order of the cases.
    for (std::size_t i = 0; i < all.size(); i += (all.size() / most_points) | 1U)
      points.push_back(point(all[i]));
    return points;
  };
  Json names = Json::array();
  for (const Case& each : recording.cases) names.push_back(printable(each.name));
  const auto window = [](const Window& each) -> Json {
    const Timing& timing = each.timing;
    return {rounded(timing.start_s + timing.elapsed_s / 2),
            each.case_index == heater_index ? Json() : Json(each.case_index),
            each.phase == Phase::measured ? 1 : 0,
            timing.cycles ? rounded(*timing.cycles / timing.elapsed_s) : Json(),
            rounded(timing.elapsed_s / each.calls)};
  };
  const auto sample = [](const TelemetrySample& each) -> Json {
    return {rounded(each.time_s), rounded(each.sm_clock_hz), rounded(each.power_w),
            each.event_reasons.value_or(0)};
  };
  return {{"cases", names},
          {"windows", thinned(recording.windows, window)},
          {"samples",
           recording.telemetry ? thinned(recording.telemetry->samples, sample) : Json::array()},
          {"power_limit", rounded(recording.environment.device.power_limit_w.optional())}};
}

void add_chart(Page& page, const char* kind, Json data) {
  page.chart(Json{{"kind", kind}, {"data", std::move(data)}}.dump());
}

void add_experiment(Page& page, const std::vector<Row>& rows, const std::string& suffix) {
  const auto all_have = [&](Known<Estimate> Measurement::* figure) {
    return std::ranges::all_of(
        rows, [&](const Row& row) { return static_cast<bool>(row.measurement->*figure); });
  };
  const bool has_clock = all_have(&Measurement::clock_hz) &&
                         rows[0].result->recording.environment.device.kind == DeviceKind::cuda;
  const Json points = points_of(rows);
  const auto by_window = [](const Row& row) { return row.its_case->window_s; };
  if (by_window(std::ranges::min(rows, {}, by_window)) !=
      by_window(std::ranges::max(rows, {}, by_window))) {
    page.heading("Speed against window length" + suffix);
    add_chart(page, "window", points);
  }
  if (has_clock) {
    page.heading("Throughput against clock" + suffix);
    page.prose(
        "The dotted line is the first case's work per cycle, at any clock. A case on it differs "
        "only in its clock; one above it does more in a cycle.");
    add_chart(page, "throughput", points);
  }
  page.heading((has_clock ? "Time, cycles and clock, with 95% intervals"
                          : "Time a call, with 95% intervals") +
               suffix);
  if (has_clock) page.prose("The three share one scale: equal distances are equal ratios.");
  add_chart(page, has_clock ? "figures" : "times", points);
}

void add_size_chart(Page& page, const Study& study, std::vector<Row> rows,
                    const std::string& suffix) {
  std::erase_if(rows, [](const Row& row) {
    return !is_deciding(row) || !row.measurement->time_s ||
           is_invalid(row.result->recording, row.measurement->case_index);
  });
  Json points = points_of(rows);
  for (std::size_t i = 0; const Position& position : positions_of(study, rows)) {
    if (position.size.empty()) return;
    Json& point = points[i++];
    point["name"] = printable(position.series);
    for (const auto& [key, value] : position.size)
      point["size"].push_back(Json::array({printable(key), printable(value)}));
  }
  if (points.empty()) return;
  page.heading("Speed against size" + suffix);
  add_chart(page, "size", std::move(points));
}

}  // namespace

void add_size_charts(Page& page, const Study& study) {
  const std::vector<Row> all = distinct_rows_of(study);
  if (is_over_sizes(study)) add_size_chart(page, study, all, "");
  for (std::size_t i = 0; i < study.experiments.size() && !is_over_sizes(study); ++i) {
    std::vector<Row> rows = all;
    std::erase_if(rows, [&](const Row& row) { return row.experiment != &study.experiments[i]; });
    add_size_chart(page, study, rows,
                   study.experiments.size() > 1 ? ": " + title_of(study, i) : "");
  }
}

void add_charts(Page& page, const Study& study) {
  const std::vector<Row> all = distinct_rows_of(study);
  for (std::size_t i = 0; i < study.experiments.size() && !is_over_sizes(study); ++i) {
    std::vector<Row> rows = all;
    std::erase_if(rows, [&](const Row& row) {
      return row.experiment != &study.experiments[i] || !row.measurement->time_s ||
             is_invalid(row.result->recording, row.measurement->case_index);
    });
    if (!rows.empty())
      add_experiment(page, rows, study.experiments.size() > 1 ? ": " + title_of(study, i) : "");
  }

  Json runs = Json::array();
  for (const auto& [experiment, result] : study.groups) {
    if (result.recording.windows.empty()) continue;
    runs.push_back(timeline_of(
        result.recording, std::clamp<std::size_t>(most_timeline_points / study.groups.size(), 20,
                                                  most_points_a_run)));
    runs.back()["gpu"] = result.recording.environment.device.kind == DeviceKind::cuda;
    runs.back()["title"] =
        printable(formatted("{}, group {}: up to {}", title_of(study, experiment), runs.size(),
                            result.recording.cases.back().name));
  }
  if (runs.empty()) return;
  page.heading("Timeline");
  page.prose("Each dot is a window. Pale ones warm up or probe, and count in no figure.");
  add_chart(page, "timeline", std::move(runs));
}

}  // namespace perclock::internal
