#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace perclock::internal {

std::string lowercase(std::string_view text);
std::string uppercase(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

template <class Strings>
std::string joined(const Strings& parts, std::string_view separator) {
  std::string text;
  for (bool first = true; const auto& part : parts) {
    if (!std::exchange(first, false)) text += separator;
    text += part;
  }
  return text;
}

/// "a", "a and b", "a, b and c".
std::string listed(std::span<const std::string> items, std::string_view conjunction = "and");

/// The text with control characters and invalid UTF-8 spelt as \xNN, safe to show on a terminal.
std::string printable(std::string_view text);

/// The text in double quotes, as case names appear in sentences.
std::string in_quotes(std::string_view text);

/// The number of code points in valid UTF-8.
std::size_t display_width(std::string_view text);

/// The choice that was most likely meant, unless the text resembles none.
std::optional<std::string_view> nearest(std::string_view text,
                                        std::span<const std::string_view> choices);

/// The positive multiples of `step` on either side of a value that is not one: "224 or 240".
std::string nearest_multiples(std::uint64_t value, std::uint64_t step);

/// `unknown WHAT "TEXT"; did you mean NEAREST? (valid: ...)`
std::string unknown_choice(std::string_view what, std::string_view text,
                           std::span<const std::string_view> choices);

}  // namespace perclock::internal
