#include "formats/scale_grid.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace perclock::internal {

ScaleGrid scale_grid(std::string_view format, int block, std::int64_t rows, std::int64_t columns,
                     ScaleLayout layout) {
  const auto refusal = [&](const std::string& need) {
    return InputError(formatted("{} needs {}, and this is {}x{}", format, need, rows, columns));
  };
  if (rows < 0 || columns < 0) throw refusal("sizes that are not negative");
  if (columns > most_matrix_elements / std::max<std::int64_t>(rows, 1))
    throw refusal("at most 2^35 elements");
  if (columns % block != 0) {
    throw refusal(formatted("K to be a multiple of {} (nearest: {})", block,
                            nearest_multiples(columns, block)));
  }
  return {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns / block), layout};
}

}  // namespace perclock::internal
