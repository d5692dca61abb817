#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

// Other tools' words for ours, which spelling alone would match with something else.
constexpr auto synonyms =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"matmul", "gemm"},
                                                                  {"m", "shape"},
                                                                  {"n", "shape"},
                                                                  {"k", "shape"},
                                                                  {"size", "shape"},
                                                                  {"size", "bytes"},
                                                                  {"fp8", "e4m3"},
                                                                  {"half", "f16"},
                                                                  {"float16", "f16"},
                                                                  {"float", "f32"},
                                                                  {"float32", "f32"},
                                                                  {"double", "f64"},
                                                                  {"float64", "f64"},
                                                                  {"randn", "normal"},
                                                                  {"gaussian", "normal"},
                                                                  {"random", "normal"},
                                                                  {"ones", "constant"},
                                                                  {"hot", "warm"}});

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

// The length of the printable character that starts the text, or 0 if there is none.
std::size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < length || !std::ranges::all_of(text.substr(1, length - 1), is_continuation)) {
    return 0;
  }
  // Terminals obey the C1 controls, U+0080 to U+009F, as they do an escape sequence.
  const bool c1_control = lead == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0;
  return c1_control ? 0 : length;
}

// Insertions, deletions, substitutions and swaps of neighbours each count as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector distance(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& best = distance[i][j];
      if (i == 0 || j == 0) {
        best = i + j;
        continue;
      }
      best = std::min({distance[i - 1][j] + 1, distance[i][j - 1] + 1,
                       distance[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0U : 1U)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, distance[i - 2][j - 2] + 1);
      }
    }
  }
  return distance.back().back();
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) result += static_cast<char>(std::tolower(c));
  return result;
}

std::string uppercase(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) result += static_cast<char>(std::toupper(c));
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string listed(std::span<const std::string> items, std::string_view conjunction) {
  if (items.size() < 2) return items.empty() ? "" : items.front();
  return formatted("{} {} {}", joined(items.first(items.size() - 1), ", "), conjunction,
                   items.back());
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_prefix(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += formatted("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string in_quotes(std::string_view text) { return formatted("\"{}\"", text); }

std::size_t display_width(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::ranges::count_if(text, is_continuation));
}

std::optional<std::string_view> nearest(std::string_view text,
                                        std::span<const std::string_view> choices) {
  if (choices.empty()) return std::nullopt;
  constexpr std::size_t longest_worth_comparing = 64;
  const std::string typed = lowercase(text.substr(0, longest_worth_comparing));
  for (const auto& [said, meant] : synonyms) {
    if (typed == said && std::ranges::count(choices, meant) > 0) return meant;
  }
  // Among equally distant choices, the one that shares more letters: "fp16" means f16, not bf16.
  const auto remoteness = [&](std::string_view choice) {
    const auto foreign = [&](char c) { return typed.find(c) == std::string::npos; };
    return std::pair(edit_distance(typed, choice), std::ranges::count_if(choice, foreign));
  };
  const std::string_view best = *std::ranges::min_element(choices, {}, remoteness);
  const std::size_t dashes = best.starts_with("--") ? 3 : 0;  // all flags share them
  if (2 * remoteness(best).first + dashes > std::max(typed.size(), best.size()))
    return std::nullopt;
  return best;
}

std::string nearest_multiples(std::uint64_t value, std::uint64_t step) {
  const std::uint64_t below = value - value % step;
  return (below > 0 ? std::to_string(below) + " or " : "") + std::to_string(below + step);
}

std::string unknown_choice(std::string_view what, std::string_view text,
                           std::span<const std::string_view> choices) {
  const std::optional<std::string_view> guess = nearest(text, choices);
  return formatted("unknown {} \"{}\"{} (valid: {})", what, text,
                   guess ? formatted("; did you mean {}?", *guess) : "", joined(choices, ", "));
}

}  // namespace perclock::internal
