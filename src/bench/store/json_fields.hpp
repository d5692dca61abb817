#pragma once

// Structs to JSON and back. Each struct lists its fields once, in a function `fields(visit, value)`
// that the writer and the reader both walk, so the two cannot drift apart.

#include <array>
#include <concepts>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/known.hpp"
#include "base/names.hpp"
#include "bench/model/estimate.hpp"
#include "bench/store/json_node.hpp"

namespace perclock::internal {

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

/// Throws DamagedKey for a key that is missing, or whose value its field's type cannot hold.
/// Ignores extra keys.
class JsonReader {
 public:
  explicit JsonReader(JsonNode object) : object_(object) {}

  template <class T>
  void operator()(const char* key, T& value) const {
    decode(object_[key], value);
  }

  template <class T>
  void operator()(const char* key, Known<T>& value) const {
    const JsonNode node = object_[key];
    if (!node.is_null()) {
      value = decoded<T>(node);
      return;
    }
    const std::optional<JsonNode> reasons = object_.find("unknown");
    if (!reasons || !reasons->find(key)) node.refuse(R"("unknown" beside it gives no reason)");
    value = Unknown{(*reasons)[key].text()};
  }

  /// For a key that a released version of this schema lacks. Without it, the value keeps its
  /// default.
  template <class T>
  void added(const char* key, T& value) const {
    if (object_.find(key)) (*this)(key, value);
  }

  template <class T>
  static T decoded(JsonNode node) {
    T value{};
    decode(node, value);
    return value;
  }

 private:
  template <class T>
  static void decode(JsonNode node, T& value) {
    using Limits = std::numeric_limits<T>;
    if constexpr (NamedEnum<T>) {
      value = static_cast<T>(node.choice(names(value)));
    } else if constexpr (std::unsigned_integral<T>) {
      value = static_cast<T>(node.unsigned_integer(Limits::max()));
    } else if constexpr (std::signed_integral<T>) {
      value = static_cast<T>(node.integer(Limits::min(), Limits::max()));
    } else {
      JsonReader reader(node);
      fields(reader, value);
    }
  }

  static void decode(JsonNode node, bool& value) { value = node.flag(); }
  static void decode(JsonNode node, double& value) { value = node.number(); }
  static void decode(JsonNode node, std::string& value) { value = node.text(); }

  template <class T>
  static void decode(JsonNode node, std::optional<T>& value) {
    value = node.is_null() ? std::nullopt : std::optional(decoded<T>(node));
  }

  template <class T>
  static void decode(JsonNode node, std::vector<T>& values) {
    for (const JsonNode item : node.items()) values.push_back(decoded<T>(item));
  }

  template <class T, std::size_t Size>
  static void decode(JsonNode node, std::array<T, Size>& values) {
    const std::vector<JsonNode> items = node.items();
    if (items.size() != Size) node.refuse("must be a list of " + std::to_string(Size));
    for (std::size_t i = 0; i < Size; ++i) decode(items[i], values[i]);
  }

  template <class T>
  static void decode(JsonNode node, std::map<std::string, T>& values) {
    for (const auto& [key, item] : node.members()) {
      // Its keys are free, so one that another tool added cannot be told from ours but by its type.
      const Json& json = item.json();
      const bool fits =
          std::is_arithmetic_v<T>
              ? json.is_number()
              : json.is_string() || (json.is_number_integer() && !std::is_same_v<T, std::string>);
      if (fits) decode(item, values[key]);
    }
  }

  static void decode(JsonNode node, Estimate& value) {
    constexpr double endless = std::numeric_limits<double>::infinity();
    value = {node["value"].number(), decoded<std::optional<double>>(node["low"]).value_or(-endless),
             decoded<std::optional<double>>(node["high"]).value_or(endless)};
  }

  static void decode(JsonNode node, std::variant<std::int64_t, std::string>& value) {
    if (node.json().is_string()) {
      value = node.text();
    } else {
      value = decoded<std::int64_t>(node);
    }
  }

  JsonNode object_;
};

}  // namespace perclock::internal
