#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace perclock::internal {

struct Column {
  std::string heading;
  std::vector<std::string> cells;  ///< an empty one is unknown
  bool left_aligned = false;
};

void drop_unknown(std::vector<Column>& columns);

/// Aligned plain text, of one column or more. An unknown cell shows as "-".
/// Columns that pass `width` go on in another table below, which repeats the first.
std::string render_table(const std::vector<Column>& columns, std::size_t width);

/// What a report says, before it is set for a terminal, as Markdown or as HTML. Its text is raw:
/// each of those makes it safe in its own way.
class Page {
 public:
  enum class Kind : std::uint8_t { gap, title, heading, answer, prose, literal, table, chart };

  struct Item {
    Kind kind = Kind::prose;
    std::string text;
    std::size_t indent = 0;
    std::vector<Column> columns;
  };

  void paragraph() { items_.push_back({Kind::gap}); }
  void title(std::string text) { items_.push_back({Kind::title, std::move(text)}); }
  void heading(std::string text) { items_.push_back({Kind::heading, std::move(text)}); }
  void answer(std::string sentence) { items_.push_back({Kind::answer, std::move(sentence)}); }

  /// Indented by 2, it is an entry of a list; by 4, a remark on the entry above.
  void prose(std::string sentence, std::size_t indent = 0) {
    items_.push_back({Kind::prose, std::move(sentence), indent});
  }

  /// Unwrapped, so that it can be pasted.
  void literal(std::string line) { items_.push_back({Kind::literal, std::move(line)}); }

  /// A wholly unknown column is left out.
  void table(std::vector<Column> columns) {
    drop_unknown(columns);
    if (!columns.empty()) items_.push_back({Kind::table, "", 0, std::move(columns)});
  }

  /// Only HTML has these. html/report.js draws one from its JSON.
  void chart(std::string json) { items_.push_back({Kind::chart, std::move(json)}); }

  void append(const Page& more) {
    items_.insert(items_.end(), more.items_.begin(), more.items_.end());
  }

  const std::vector<Item>& items() const { return items_; }

 private:
  std::vector<Item> items_;
};

/// `cell` of each row.
template <class Record, class Cell>
Column column(const char* heading, const std::vector<Record>& rows, Cell cell, bool left = false) {
  Column result{heading, {}, left};
  for (const Record& row : rows) result.cells.emplace_back(cell(row));
  return result;
}

}  // namespace perclock::internal
