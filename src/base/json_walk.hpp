#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "perclock/error.hpp"

namespace perclock::internal {

struct ObjectStart {};
struct ArrayStart {};

/// The monostate stands for every other kind of value.
using JsonValue = std::variant<std::monostate, std::uint64_t, std::string, ObjectStart, ArrayStart>;

/// The keys that lead to a value. An array's element has the key "".
using JsonPath = std::span<const std::string>;

/// Text that is not JSON, or is nested too deep. Its message is the cause alone.
struct JsonFault : InputError {
  using InputError::InputError;
  enum class Kind : std::uint8_t { syntax, overflow, depth };
  Kind kind = Kind::syntax;
  std::size_t byte = 0;
  std::string steps;  ///< to where it stopped, such as ".groups[2].settings"
};

/// Visits each value in turn, and keeps none: a tree of 100 MB of JSON would take gigabytes.
void walk_json(std::string_view text, const std::function<void(JsonPath, const JsonValue&)>& visit,
               std::size_t deepest = 16);

}  // namespace perclock::internal
