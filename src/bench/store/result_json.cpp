#include "bench/store/result_json.hpp"

#include <algorithm>
#include <vector>

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/store/journal.hpp"
#include "bench/store/result_checks.hpp"

namespace perclock::internal {
namespace {

std::vector<NumberedWindow> windows_of(const Recording& recording, std::size_t case_index,
                                       std::optional<Regime> regime) {
  std::vector<NumberedWindow> windows;
  for (std::size_t i = 0; i < recording.windows.size(); ++i) {
    const Window& window = recording.windows[i];
    if (window.case_index == case_index && window.regime == regime.value_or(window.regime)) {
      windows.push_back({i, window});
    }
  }
  return windows;
}

// Indented, but with each innermost object or array on one line: a window or a sample is a row.
void print(const Json& json, std::size_t indent, std::string& text) {
  const auto flat = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  if (!json.is_structured() || std::ranges::none_of(json, &Json::is_structured)) {
    text += flat(json);
    return;
  }
  text += json.is_array() ? '[' : '{';
  const char* separator = "\n";
  for (const auto& [key, value] : json.items()) {
    text += std::exchange(separator, ",\n") + std::string(indent + 1, ' ');
    if (json.is_object()) text += flat(key) + ": ";
    print(value, indent + 1, text);
  }
  text += '\n' + std::string(indent, ' ') + (json.is_array() ? ']' : '}');
}

void read_windows(JsonNode list, std::size_t case_index, Regime regime,
                  std::vector<StoredWindow>& all) {
  for (const JsonNode node : list.items()) {
    auto [index, window] = JsonReader::decoded<NumberedWindow>(node);
    window.case_index = case_index;
    window.regime = regime;
    all.push_back({index, window, node});
  }
}

}  // namespace

Json measurement_json(const Recording& recording, const Measurement& measurement, bool raw_data) {
  const Case& its_case = recording.cases[measurement.case_index];
  JsonWriter write;
  write("name", its_case.name);
  fields(write, measurement);
  fields(write, its_case);
  if (raw_data) write("windows", windows_of(recording, measurement.case_index, measurement.regime));
  return std::move(write).finish();
}

Json comparison_json(const std::string& baseline, const std::string& candidate,
                     const Comparison& comparison) {
  JsonWriter write;
  write("baseline", baseline);
  write("candidate", candidate);
  fields(write, comparison);
  return std::move(write).finish();
}

Recording read_recording(JsonNode run) {
  Recording recording;
  const JsonReader read(run);
  read("job", recording.job);
  read("stop", recording.stop);
  read("notes", recording.notes);
  read("environment", recording.environment);
  read("settings", recording.settings);
  read("candidates", recording.candidates);
  read("measured_peaks", recording.measured_peaks);
  read("regimes", recording.regimes);
  read("heater", recording.heater);
  read.added("other_work", recording.other_work);
  read.added("unthrottled", recording.unthrottled);
  read("telemetry", recording.telemetry);

  std::vector<StoredWindow> windows;
  for (const JsonNode measurement : run["measurements"].items()) {
    const auto its_case = JsonReader::decoded<Case>(measurement);
    const auto index = static_cast<std::size_t>(
        std::ranges::find(recording.cases, its_case.name, &Case::name) - recording.cases.begin());
    if (index == recording.cases.size()) recording.cases.push_back(its_case);
    read_windows(measurement["windows"], index, JsonReader::decoded<Regime>(measurement["regime"]),
                 windows);
  }
  read_windows(run["heater_windows"], heater_index, Regime::sustained, windows);
  std::ranges::sort(windows, {}, &StoredWindow::index);
  check_run(run, recording, windows);
  for (const StoredWindow& stored : windows) recording.windows.push_back(stored.window);
  return recording;
}

Json result_json(const Result& result, bool raw_data) {
  const Recording& recording = result.recording;
  std::vector<Json> measurements;
  for (const Measurement& each : result.measurements) {
    measurements.push_back(measurement_json(recording, each, raw_data));
  }
  std::vector<Json> comparisons;
  for (const Comparison& each : result.comparisons) {
    comparisons.push_back(
        comparison_json(recording.cases[0].name, recording.cases[each.candidate].name, each));
  }

  JsonWriter write;
  write("schema", result_schema);
  write("job", recording.job);
  write("complete", !recording.stop);
  write("stop", recording.stop);
  write("summary", summarise(result));
  write("notes", recording.notes);
  write("environment", recording.environment);
  write("settings", recording.settings);
  write("candidates", recording.candidates);
  write("measured_peaks", recording.measured_peaks);
  write("regimes", recording.regimes);
  write("comparisons", comparisons);
  write("findings", result.findings);
  write("fixed_clock", result.fixed_clock);
  write("measurements", measurements);
  write("heater", recording.heater);
  write("other_work", recording.other_work);
  write("unthrottled", recording.unthrottled);
  if (raw_data) {
    write("heater_windows", windows_of(recording, heater_index, std::nullopt));
    write("telemetry", recording.telemetry);
  }
  return std::move(write).finish();
}

std::string pretty(const Json& json) {
  std::string text;
  print(json, 0, text);
  return text + '\n';
}

void read_result_file(const std::filesystem::path& path,
                      const std::function<void(JsonNode)>& read) {
  const std::string text = read_input(path, most_result_bytes);
  try {
    if (text.starts_with(journal_heading))
      throw InputError("it is the progress of an unfinished study; finish that with run --resume");
    read_json(text, result_schema, read);
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

bool is_version_of(JsonNode file, std::string_view schema) {
  const std::optional<JsonNode> own = file.find("schema");
  return own && own->text().starts_with(schema.substr(0, schema.find('/') + 1));
}

void expect_schema(JsonNode file, std::string_view schema) {
  if (file["schema"].text() != schema)
    file["schema"].refuse(formatted("this perclock reads {}", schema));
}

bool is_from_nvbench(JsonNode file) {
  return file.json().contains(Json::json_pointer("/meta/version/nvbench"));
}

}  // namespace perclock::internal
