#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "formats/lossless/layout.hpp"
#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

/// A matrix's code table. Frequent patterns get high codes, since exceptions overwrite the lowest.
struct Codebook {
  float shift_offset = 0;
  std::array<std::uint32_t, table_words> table{};
  std::vector<std::uint8_t> codes;  ///< by compact pattern; 0 for one that the table lacks
};

/// Returns a one-row matrix, which must stay valid until the next call.
using RowReader = std::function<Matrix(int row)>;

/// Those that `choose_codebook` reads, in its order.
std::vector<int> sampled_rows(int rows, int columns);

/// Samples up to a million weights, from rows spread over the matrix.
Codebook choose_codebook(int rows, int columns, const RowReader& read_row);

}  // namespace perclock::internal::lossless
