// One line for each case in each regime, and one for each that failed. Units are SI.

#include <cmath>
#include <map>
#include <vector>

#include "base/format.hpp"
#include "bench/analysis/pairs.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {
namespace {

// A spreadsheet runs a cell that starts like a formula, even in quotes.
std::string text_cell(std::string_view raw) {
  std::string text = printable(raw);
  const std::string_view start = trimmed(text).substr(0, 1);
  if (!start.empty() && std::string_view("=+-@").find(start) != std::string::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\" ") == std::string::npos) return text;
  return '"' + joined(split(text, '"'), "\"\"") + '"';
}

class Sheet {
 public:
  void start_line() { lines_.emplace_back(); }
  void text(const std::string& key, std::string_view value) { put(key, text_cell(value)); }
  void number(const std::string& key, double value) {
    put(key, std::isfinite(value) ? formatted("{:.9g}", value) : "");
  }

  void estimate(const std::string& key, const Known<Estimate>& figure) {
    const Estimate x = figure.optional().value_or(Estimate{NAN, NAN, NAN});
    number(key, x.value);
    number(key + "_low", has_interval(x) ? x.low : NAN);
    number(key + "_high", has_interval(x) ? x.high : NAN);
  }

  /// The first line only sets the columns' order.
  std::string finish() const {
    std::vector<std::string> headings;
    for (const std::string& key : keys_) headings.push_back(text_cell(key));
    std::string text = joined(headings, ",") + "\r\n";
    for (std::vector<std::string> line : std::span(lines_).subspan(1)) {
      line.resize(keys_.size());
      text += joined(line, ",") + "\r\n";
    }
    return text;
  }

 private:
  void put(const std::string& key, std::string cell) {
    const auto [place, is_new] = places_.try_emplace(key, keys_.size());
    if (is_new) keys_.push_back(key);
    lines_.back().resize(keys_.size());
    lines_.back()[place->second] = std::move(cell);
  }

  std::vector<std::string> keys_;
  std::map<std::string, std::size_t> places_;
  std::vector<std::vector<std::string>> lines_;
};

void add_identity(Sheet& sheet, const std::string& source, const Experiment& experiment,
                  const StudyCase& planned) {
  sheet.start_line();
  sheet.text("name", planned.name);
  sheet.text("file", source);
  sheet.text("experiment", experiment.name);
  for (const auto& [key, value] : planned.factors) sheet.text("over." + key, value);
}

void add_figures(Sheet& sheet, const Row& row, const std::optional<Pair>& pair) {
  const Measurement& m = *row.measurement;
  const Comparison c = pair ? pair->comparison : Comparison{};
  const Recording& recording = row.result->recording;
  sheet.text("regime", name_of(m.regime));
  for (const auto& [key, figure] : {std::pair("time_s", &m.time_s),
                                    {"cycles", &m.cycles},
                                    {"clock_hz", &m.clock_hz},
                                    {"flops_per_s", &m.flops_per_s},
                                    {"bytes_per_s", &m.bytes_per_s},
                                    {"efficiency", &m.efficiency},
                                    {"cycles_per_unit", &m.cycles_per_unit},
                                    {"energy_j", &m.energy_j},
                                    {"power_w", &m.power_w},
                                    {"clock_sensitivity", &m.clock_sensitivity},
                                    {"speedup", &c.speedup},
                                    {"cycle_speedup", &c.cycle_speedup},
                                    {"clock_ratio", &c.clock_ratio}}) {
    sheet.estimate(key, *figure);
  }
  sheet.text("baseline", pair ? pair->baseline : "");
  sheet.text("verdict", pair ? name_of(c.verdict) : "");
  std::vector<std::string_view> codes;
  for (const Finding& each : row.result->findings) {
    const bool applies =
        each.subject == row.its_case->name || each.subject == recording.environment.device.name;
    if (applies && (codes.empty() || codes.back() != name_of(each.code)))
      codes.push_back(name_of(each.code));
  }
  sheet.text("findings", joined(codes, " "));
  sheet.text("failure", recording.stop ? recording.stop->message : "");
  sheet.number("group", static_cast<double>(row.group));
  sheet.number("blocks", m.blocks);
  sheet.text("cache", name_of(m.cache));
  sheet.text("workload", row.its_case->description.workload);
  sheet.text("device", recording.environment.device.name);
  sheet.text("outputs_checked", name_of(m.outputs_checked));
}

std::string csv_of(const std::vector<Column>& columns) {
  std::vector<std::vector<std::string>> lines(1 + columns.front().cells.size());
  for (const Column& each : columns) {
    lines[0].push_back(each.heading);
    for (std::size_t row = 1; const std::string& cell : each.cells)
      lines[row++].push_back(each.left_aligned ? text_cell(cell) : cell);
  }
  std::string text;
  for (const auto& line : lines) text += joined(line, ",") + "\r\n";
  return text;
}

}  // namespace

std::string render_csv(std::span<const Reported> results) {
  if (std::ranges::any_of(results, &Reported::listing)) {
    if (results.size() == 1) return csv_of(results[0].listing->sheet);
    throw InputError(
        "a result of peak, devices, stalls, inspect, diff or nvbench needs a CSV file to itself");
  }
  Sheet sheet;
  const Result no_result;
  const Case no_case;
  const Measurement no_measurement;
  add_identity(sheet, "", {}, {});
  add_figures(sheet, {.result = &no_result, .its_case = &no_case, .measurement = &no_measurement},
              {});

  for (const auto& [study, source, listing, details] : results) {
    const std::vector<Row> rows = distinct_rows_of(*study);
    for (std::size_t i = 0; const std::optional<Pair>& pair : pairs_of(*study, rows)) {
      const Row& row = rows[i++];
      add_identity(sheet, source, *row.experiment, *row.planned);
      add_figures(sheet, row, pair);
    }
    for (const Failure& failure : study->failures) {
      const Experiment& experiment = study->experiments[failure.experiment];
      const auto planned = std::ranges::find(experiment.cases, failure.name, &StudyCase::name);
      add_identity(sheet, source, experiment,
                   planned != experiment.cases.end() ? *planned : StudyCase{failure.name});
      sheet.text("failure", failure.message);
    }
  }
  return sheet.finish();
}

}  // namespace perclock::internal
