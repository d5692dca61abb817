#pragma once

// What the tools' stored files share.

#include <string>
#include <string_view>
#include <vector>

#include "bench/store/result_checks.hpp"
#include "bench/store/result_json.hpp"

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

}  // namespace perclock::internal
