#pragma once

// Structs to JSON and back. Each struct lists its fields once, in a function `fields(visit, value)`
// that the writer and the reader both walk, so the two cannot drift apart.

#include <concepts>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/known.hpp"
#include "core/names.hpp"

namespace perclock::internal {

using Json = nlohmann::ordered_json;

/// `T` or `const T`.
template <class Maybe, class T>
concept Is = std::same_as<std::remove_const_t<Maybe>, T>;

class JsonWriter {
 public:
  template <class T>
  void operator()(const char* key, const T& value) {
    object_[key] = encode(value);
  }

  /// An unknown value is null, with its reason under the object's "unknown".
  template <class T>
  void operator()(const char* key, const Known<T>& value) {
    object_[key] = encode(value.optional());
    if (!value) unknown_[key] = value.reason();
  }

  template <class T>
  void added(const char* key, const T& value) {
    (*this)(key, value);
  }

  Json finish() && {
    if (!unknown_.empty()) object_["unknown"] = std::move(unknown_);
    return std::move(object_);
  }

  template <class T>
  static Json encode(const T& value) {
    if constexpr (NamedEnum<T>) {
      return name_of(value);
    } else if constexpr (requires(JsonWriter& writer) { fields(writer, value); }) {
      JsonWriter writer;
      fields(writer, value);
      return std::move(writer).finish();
    } else {
      return value;
    }
  }

  template <class T>
  static Json encode(const std::optional<T>& value) {
    return value ? encode(*value) : Json();
  }

  template <class T>
  static Json encode(const std::vector<T>& values) {
    Json array = Json::array();
    for (const T& value : values) array.push_back(encode(value));
    return array;
  }

  template <class T>
  static Json encode(const std::map<std::string, T>& values) {
    Json object = Json::object();
    for (const auto& [key, value] : values) object[key] = encode(value);
    return object;
  }

  static Json encode(const std::variant<std::int64_t, std::string>& value) {
    return std::visit([](const auto& held) { return Json(held); }, value);
  }

 private:
  Json object_ = Json::object();
  Json unknown_ = Json::object();
};

/// Throws nlohmann's exceptions for a missing key or a wrong type. Ignores extra keys.
class JsonReader {
 public:
  explicit JsonReader(const Json& object) : object_(object) {}

  template <class T>
  void operator()(const char* key, T& value) const {
    decode(object_.at(key), value);
  }

  template <class T>
  void operator()(const char* key, Known<T>& value) const {
    if (object_.at(key).is_null()) {
      value = Unknown{object_.at("unknown").at(key).get<std::string>()};
    } else {
      value = decoded<T>(object_.at(key));
    }
  }

  /// For a key that early files of this schema lack. Without it, the value keeps its default.
  template <class T>
  void added(const char* key, T& value) const {
    if (object_.contains(key)) (*this)(key, value);
  }

  template <class T>
  static T decoded(const Json& json) {
    T value{};
    decode(json, value);
    return value;
  }

 private:
  template <class T>
  static void decode(const Json& json, T& value) {
    if constexpr (NamedEnum<T>) {
      value = parse_name<T>("value", json.get<std::string>());
    } else if constexpr (requires(JsonReader& reader) { fields(reader, value); }) {
      JsonReader reader(json);
      fields(reader, value);
    } else {
      value = json.get<T>();
    }
  }

  template <class T>
  static void decode(const Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(decoded<T>(json));
  }

  template <class T>
  static void decode(const Json& json, std::vector<T>& values) {
    for (const Json& item : json.get_ref<const Json::array_t&>())
      values.push_back(decoded<T>(item));
  }

  template <class T>
  static void decode(const Json& json, std::map<std::string, T>& values) {
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
      // Its keys are free, so one that another tool added cannot be told from ours but by its type.
      const bool fits =
          std::is_same_v<T, std::string> ? item.is_string() : item.is_string() || item.is_number();
      if (fits) decode(item, values[key]);
    }
  }

  static void decode(const Json& json, Estimate& value) {
    constexpr double endless = std::numeric_limits<double>::infinity();
    value = {json.at("value").get<double>(),
             decoded<std::optional<double>>(json.at("low")).value_or(-endless),
             decoded<std::optional<double>>(json.at("high")).value_or(endless)};
  }

  static void decode(const Json& json, std::variant<std::int64_t, std::string>& value) {
    if (json.is_string()) {
      value = json.get<std::string>();
    } else {
      value = json.get<std::int64_t>();
    }
  }

  const Json& object_;
};

}  // namespace perclock::internal
