#pragma once

// What the tools' stored files share.

#include <string>
#include <string_view>
#include <vector>

#include "bench/report/report.hpp"
#include "bench/store/result_checks.hpp"
#include "bench/store/result_json.hpp"
#include "bench/store/study_json.hpp"

namespace perclock::internal {

template <class T>
JsonWriter start_file(std::string_view schema, const T& value,
                      const std::vector<std::string>& summary) {
  JsonWriter write;
  write("schema", schema);
  write("summary", summary);
  fields(write, value);
  return write;
}

/// None, if the list is unknown.
inline std::vector<JsonNode> known_items(JsonNode list) {
  return list.is_null() ? std::vector<JsonNode>() : list.items();
}

inline void expect_known_beside(JsonNode object, std::string_view key, std::string_view partner) {
  if (object[key].is_null() && !object[partner].is_null())
    object[key].refuse("it is needed beside " + object[partner].path());
}

/// Empty if no tool writes files of that schema. cli/tools.cpp defines it.
std::optional<Listing> read_tool_file(JsonNode file);

/// For a result that is to be set beside those of other runs: perclock must have timed cases in it
/// that another run would time too.
inline Study read_repeatable_study(JsonNode file) {
  if (is_from_nvbench(file))
    throw InputError(
        "it is nvbench's, which does not say which card or machine ran; report it alone");
  if (read_tool_file(file))
    throw InputError("it times no cases; give a result of measure, compare, audit, sweep or run");
  Study study = read_study_file(file);
  if (study.job == Job::tune)
    throw InputError("a tuning times other cases in each run; measure its pick");
  return study;
}

}  // namespace perclock::internal
