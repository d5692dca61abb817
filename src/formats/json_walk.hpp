#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace perclock::internal {

struct ObjectStart {};
struct ArrayStart {};

/// The monostate stands for every other kind of value.
using JsonValue = std::variant<std::monostate, std::uint64_t, std::string, ObjectStart, ArrayStart>;

/// The keys that lead to a value. An array's element has the key "".
using JsonPath = std::span<const std::string>;

/// Visits each value in turn, and keeps none: a tree of 100 MB of JSON would take gigabytes. Throws
/// InputError, with the cause alone, for text that is not JSON or is nested over 16 deep.
void walk_json(std::string_view text, const std::function<void(JsonPath, const JsonValue&)>& visit);

}  // namespace perclock::internal
