#include "bench/store/study_json.hpp"

#include "bench/analysis/analyse.hpp"
#include "bench/analysis/effects.hpp"
#include "bench/analysis/study_summary.hpp"
#include "bench/analysis/tuning.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/store/result_checks.hpp"
#include "bench/store/result_json.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<Factor> auto& x) {
  visit("key", x.key);
  visit("value", x.value);
}

void fields(auto& visit, Is<StudyCase> auto& x) {
  visit("name", x.name);
  visit("workload", x.workload);
  visit("factors", x.factors);
  visit("window_s", x.window_s);
  visit("file_fingerprint", x.file_fingerprint);
}

void fields(auto& visit, Is<Experiment> auto& x) {
  visit("name", x.name);
  visit("settings", x.settings);
  visit("cache_given", x.cache_given);
  visit("group_size", x.group_size);
  visit.added("size", x.size);
  visit("cases", x.cases);
}

void fields(auto& visit, Is<Failure> auto& x) {
  visit("experiment", x.experiment);
  visit("name", x.name);
  visit("message", x.message);
}

template <class T>
  requires Is<T, Attempt> || Is<T, UnattributedFailure>
void fields(auto& visit, T& x) {
  visit("experiment", x.experiment);
  visit("suspects", x.suspects);
}

void fields(auto& visit, Is<Note> auto& x) { visit("text", x.text); }

void fields(auto& visit, Is<StudyEnd> auto& x) {
  visit("stop", x.stop);
  visit("refused", x.refused);
}

void fields(auto& visit, Is<Effect> auto& x) {
  visit("key", x.key);
  visit("best", x.best);
  visit("worst", x.worst);
  visit("speedup", x.speedup);
  visit("cycle_speedup", x.cycle_speedup);
  visit("verdict", x.verdict);
  visit("per_work", x.per_work);
}

namespace {

// In the order of Event's alternatives.
constexpr auto event_names =
    name_list("experiment", "group", "failure", "note", "attempt", "suspicion", "parting");

Json group_json(const Group& group, bool raw_data) {
  Json json{{"experiment", group.experiment}};
  json.update(result_json(group.result, raw_data));
  return json;
}

Experiment read_experiment(JsonNode node) {
  auto experiment = JsonReader::decoded<Experiment>(node);
  check_experiment(node);
  return experiment;
}

Group read_group(JsonNode node) {
  return {JsonReader::decoded<std::size_t>(node["experiment"]), analyse(read_recording(node))};
}

Json placed(const Study& study, const Row& row, Json json) {
  json["experiment"] = study.groups[row.group].experiment;
  json["group"] = row.group;
  json["factors"] = Json::object();
  for (const auto& [key, value] : row.planned->factors) json["factors"][key] = value;
  return json;
}

Json pair_json(const Study& study, const Row& row, const Pair& pair) {
  return placed(study, row, comparison_json(pair.baseline, row.its_case->name, pair.comparison));
}

Json best_json(const Study& study) {
  const std::optional<Pick> pick = pick_of(study);
  if (!pick) return nullptr;
  return {{"name", pick->best.its_case->name},
          {"use", JsonWriter::encode(workload_to_use(pick->best))},
          {"rival", pick->rival ? Json(pick->rival->its_case->name) : Json()},
          {"verdict", name_of(pick->verdict)}};
}

Json study_json(const Study& study, bool raw_data) {
  if (!is_study(study.job)) return result_json(study.groups.at(0).result, raw_data);
  std::vector<Json> measurements;
  std::vector<Json> comparisons;
  const std::vector<Row> rows = distinct_rows_of(study);
  for (std::size_t i = 0; const std::optional<Pair>& pair : pairs_of(study, rows)) {
    const Row& row = rows[i++];
    measurements.push_back(placed(
        study, row, measurement_json(row.result->recording, *row.measurement, /*raw_data=*/false)));
    if (pair) comparisons.push_back(pair_json(study, row, *pair));
  }
  std::vector<Json> experiments;
  for (const Experiment& each : study.experiments) {
    const std::size_t index = experiments.size();
    experiments.push_back(JsonWriter::encode(each));
    experiments.back()["effects"] = JsonWriter::encode(
        study.job == Job::tune ? std::vector<Effect>() : effects_in(study, index));
  }
  std::vector<Json> groups;
  for (const Group& each : study.groups) groups.push_back(group_json(each, raw_data));

  JsonWriter write;
  write("schema", result_schema);
  write("job", study.job);
  write("name", study.name);
  write("complete", !study.stop);
  write("stop", study.stop);
  write("summary", summarise(study));
  write("notes", notes_of(study));
  write("objective", study.objective);
  write("best", best_json(study));
  write("environment", groups.empty() ? Json() : groups[0].at("environment"));
  write("failures", study.failures);
  write("comparisons", comparisons);
  write("findings", findings_of(study));
  write("measurements", measurements);
  write("experiments", experiments);
  write("groups", groups);
  return std::move(write).finish();
}

Study read_study(JsonNode file) {
  Study study;
  const JsonReader read(file);
  read("job", study.job);
  if (!is_study(study.job)) return study_of(analyse(read_recording(file)));
  read("name", study.name);
  read("stop", study.stop);
  read("notes", study.notes);
  read("objective", study.objective);
  read("failures", study.failures);
  for (const JsonNode each : file["experiments"].items())
    study.experiments.push_back(read_experiment(each));
  for (const JsonNode each : file["groups"].items()) {
    study.groups.push_back(read_group(each));
    check_group(each, study);
  }
  for (const JsonNode each : file["failures"].items()) experiment_named_by(each, study);
  return study;
}

template <std::size_t Index = 0>
Event read_event(JsonNode line, const Study* so_far) {
  using Kind = std::variant_alternative_t<Index, Event>;
  if constexpr (Index + 1 < std::variant_size_v<Event>) {
    if (!line.find(event_names[Index])) return read_event<Index + 1>(line, so_far);
  } else if (!line.find(event_names[Index])) {
    line.refuse("must have one of the keys " + joined(event_names, ", "));
  }
  const JsonNode body = line[event_names[Index]];
  if constexpr (std::is_same_v<Kind, Experiment>) {
    return read_experiment(body);
  } else if constexpr (std::is_same_v<Kind, Group>) {
    Group group = read_group(body);
    if (so_far != nullptr) check_group(body, *so_far);
    return group;
  } else {
    if constexpr (requires { &Kind::experiment; }) {
      if (so_far != nullptr) experiment_named_by(body, *so_far);
    }
    return JsonReader::decoded<Kind>(body);
  }
}

}  // namespace

std::string study_to_json(const Study& study) {
  return pretty(study_json(study, /*raw_data=*/true));
}
std::string estimates_to_json(const Study& study) {
  return pretty(study_json(study, /*raw_data=*/false));
}

std::string pair_to_json(const Study& study, const Row& candidate, const Pair& pair) {
  return pretty(pair_json(study, candidate, pair));
}

Study read_study_file(const JsonNode& file) {
  expect_schema(file, result_schema);
  Study study = read_study(file);
  summarise(study);  // so that what no check foresaw fails here, where the file has a name
  return study;
}

Study load_study(const std::filesystem::path& path) {
  Study study;
  read_result_file(path, [&](JsonNode file) { study = read_study_file(file); });
  return study;
}

Study study_from_json(std::string_view text) {
  Study study;
  read_json(text, result_schema, [&](JsonNode file) { study = read_study_file(file); });
  return study;
}

std::string event_to_json(const Event& event) {
  const auto encode = []<class Kind>(const Kind& each) {
    if constexpr (std::is_same_v<Kind, Group>) {
      return group_json(each, /*raw_data=*/true);
    } else {
      return JsonWriter::encode(each);
    }
  };
  Json line;
  line[std::string(event_names.at(event.index()))] = std::visit(encode, event);
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Event event_from_json(std::string_view line, const Study* so_far) {
  Event event;
  read_json(line, "perclock-progress/1", [&](JsonNode node) { event = read_event(node, so_far); });
  return event;
}

}  // namespace perclock::internal
