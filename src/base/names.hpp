#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "perclock/error.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

// Flags, workload keys and files spell an enum by `names(TheEnum)`, which is indexed by its values.
// The instrument and the tools get that from bench/model/enums.hpp. The kernels must build without
// Boost, so their few enums use `names_by_value`.

template <class... Text>
constexpr std::array<std::string_view, sizeof...(Text)> name_list(Text... text) {
  return {text...};
}

template <class E, std::size_t Size>
// NOLINTNEXTLINE(modernize-avoid-c-arrays): so that the size is deduced
constexpr auto names_by_value(const std::pair<E, std::string_view> (&pairs)[Size]) {
  std::array<std::string_view, Size> all;
  for (const auto& [value, name] : pairs) all.at(static_cast<std::size_t>(value)) = name;
  return all;
}

// It is not in this namespace, so its names must come before the templates.
constexpr auto names(DType /*tag*/) {
  using enum DType;
  return names_by_value<DType>({{bf16, "bf16"},
                                {f16, "f16"},
                                {tf32, "tf32"},
                                {f32, "f32"},
                                {f64, "f64"},
                                {e4m3, "e4m3"},
                                {int8, "int8"},
                                {int32, "int32"},
                                {e5m2, "e5m2"},
                                {uint8, "uint8"},
                                {int16, "int16"},
                                {int64, "int64"},
                                {e2m1, "e2m1"}});
}

template <class E>
concept NamedEnum = std::is_enum_v<E> && requires(E value) { names(value); };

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

/// The same, but empty for "auto".
template <NamedEnum E>
std::optional<E> parse_name_or_auto(std::string_view what, std::string_view text) {
  if (lowercase(text) == "auto") return std::nullopt;
  try {
    return parse_name<E>(what, text);
  } catch (const InputError& error) {
    throw InputError(std::string(error.what()) + "; or auto, for the dispatcher's choice");
  }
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
