#pragma once

#include <cstddef>
#include <string>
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

}  // namespace perclock::internal
