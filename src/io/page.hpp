#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/text.hpp"
#include "io/table.hpp"

namespace perclock::internal {

/// A report for a terminal. Everything on it passes through printable().
class Page {
 public:
  explicit Page(std::optional<std::size_t> width)
      : table_width_(width.value_or(std::string::npos)),
        width_(width ? std::min(*width, widest_prose) : std::string::npos) {}

  void paragraph() {
    if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
  }

  void prose(const std::string& sentence, std::size_t indent = 0) {
    const std::string safe = printable(sentence);
    std::string line(indent, ' ');
    for (const std::string_view word : split(safe, ' ')) {
      const bool started = line.size() > indent;
      if (started && display_width(line) + 1 + display_width(word) > width_) {
        text_ += std::exchange(line, std::string(indent, ' ')) + '\n';
      } else if (started) {
        line += ' ';
      }
      line += word;
    }
    text_ += line + '\n';
  }

  /// Unwrapped, so that it can be pasted.
  void literal(const std::string& line) { text_ += "  " + printable(line) + '\n'; }

  void table(std::vector<Column> columns) {
    text_ += render_table(std::move(columns), table_width_);
  }

  const std::string& text() const { return text_; }

 private:
  static constexpr std::size_t widest_prose = 100;

  std::size_t table_width_;
  std::size_t width_;
  std::string text_;
};

/// `cell` of each row.
template <class Row, class Cell>
Column column(const char* heading, const std::vector<Row>& rows, Cell cell, bool left = false) {
  Column result{heading, {}, left};
  for (const Row& row : rows) result.cells.emplace_back(cell(row));
  return result;
}

}  // namespace perclock::internal
