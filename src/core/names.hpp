#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "perclock/error.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

// An enum that users see declares `constexpr auto names(TheEnum)`, in the order of its values.
// Flags, workload keys and files then all spell it alike.

template <class... Text>
constexpr std::array<std::string_view, sizeof...(Text)> name_list(Text... text) {
  return {text...};
}

// The public enums are not in this namespace, so their names must come before the templates.
constexpr auto names(Regime /*tag*/) { return name_list("interleaved", "sustained", "from_idle"); }
constexpr auto names(Objective /*tag*/) { return name_list("time", "energy"); }
constexpr auto names(RegimeChoice /*tag*/) { return name_list("interleaved", "sustained", "both"); }
constexpr auto names(Cache /*tag*/) { return name_list("cold", "warm"); }
constexpr auto names(Launch /*tag*/) { return name_list("graph", "gated", "direct"); }
constexpr auto names(Verdict /*tag*/) {
  return name_list("faster", "slower", "same", "unresolved", "invalid");
}
constexpr auto names(Checked /*tag*/) {
  return name_list("none", "unpoisoned", "written", "values");
}
constexpr auto names(DType /*tag*/) {
  return name_list("bf16", "f16", "tf32", "f32", "f64", "e4m3", "int8", "int32", "e5m2", "uint8",
                   "int16", "int64", "e2m1");
}

template <class E>
concept NamedEnum = requires(E value) { names(value); };

template <NamedEnum E>
constexpr std::string_view name_of(E value) {
  return names(value).at(static_cast<std::size_t>(value));
}

/// Ignores case. `what` names the kind of thing in the error.
template <NamedEnum E>
E parse_name(std::string_view what, std::string_view text) {
  constexpr auto all = names(E{});
  const auto found = std::ranges::find(all, lowercase(text));
  if (found == all.end()) throw InputError(unknown_choice(what, text, all));
  return static_cast<E>(found - all.begin());
}

/// The same where only some values may be chosen. The error lists those alone.
template <NamedEnum E>
E parse_name_among(std::string_view what, std::string_view text, std::initializer_list<E> allowed) {
  std::vector<std::string_view> choices;
  for (const E value : allowed) {
    if (name_of(value) == lowercase(text)) return value;
    choices.push_back(name_of(value));
  }
  throw InputError(unknown_choice(what, text, choices));
}

}  // namespace perclock::internal
