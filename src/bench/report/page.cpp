#include "bench/report/page.hpp"

#include <algorithm>
#include <span>

#include "base/text.hpp"

namespace perclock::internal {
namespace {

using Lines = std::vector<std::string>;

// The heading and the cells, padded to one width.
Lines lines_of(const Column& column) {
  Lines lines{column.heading};
  for (const std::string& cell : column.cells)
    lines.push_back(cell.empty() ? "-" : printable(cell));
  const std::size_t width = display_width(std::ranges::max(lines, {}, display_width));
  for (std::string& line : lines) {
    line.insert(column.left_aligned ? line.size() : 0, width - display_width(line), ' ');
    line.insert(0, "  ");
  }
  return lines;
}

}  // namespace

void drop_unknown(std::vector<Column>& columns) {
  std::erase_if(columns, [](const Column& column) {
    return std::ranges::all_of(column.cells, &std::string::empty);
  });
}

std::string render_table(const std::vector<Column>& columns, std::size_t width) {
  const Lines labels = lines_of(columns.front());
  std::vector<Lines> parts{labels};
  for (const Column& column : std::span(columns).subspan(1)) {
    const Lines lines = lines_of(column);
    if (parts.back() != labels && display_width(parts.back()[0] + lines[0]) > width) {
      parts.push_back(labels);
    }
    for (std::size_t row = 0; row < lines.size(); ++row) parts.back()[row] += lines[row];
  }

  std::string text;
  for (const Lines& part : parts) {
    for (const std::string& line : part) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    }
  }
  return text;
}

}  // namespace perclock::internal
