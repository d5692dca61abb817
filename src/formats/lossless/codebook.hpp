#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "formats/lossless/layout.hpp"
#include "formats/matrix.hpp"

namespace perclock::internal::lossless {

/// How the patterns of one matrix are coded. The commoner a pattern, the higher its code, since
/// tiles replace the lowest.
struct Codebook {
  float phase = 0;
  std::array<std::uint32_t, table_words> table{};
  std::vector<std::uint8_t> codes;  ///< by compact pattern; 0 for one that the table lacks
};

/// A matrix of that one row, which need last only until the next call.
using RowReader = std::function<Matrix(int row)>;

/// From up to a million weights, in rows spread over the matrix.
Codebook choose_codebook(int rows, int columns, const RowReader& read_row);

}  // namespace perclock::internal::lossless
