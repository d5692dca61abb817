#pragma once

// The order in which a weight's codes and block scales are stored.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/layer.hpp"

namespace perclock::internal {

/// Whether a matrix of `rows` by `blocks` scales may be stored in that shape, in either layout.
bool holds_block_scales(std::uint64_t stored_rows, std::uint64_t stored_columns, std::uint64_t rows,
                        std::uint64_t blocks);

/// Sets the order of the nibbles, and the layout of `scale_grid`. Gives the reason if it cannot.
std::optional<std::string> settle_layout(Weight& weight, const Layer& layer,
                                         const StatedLayout& stated);

/// Of one matrix's codes.
std::uint64_t matrix_bytes(const Weight& weight);

/// With K last. For a transposed weight, the range must be whole matrices.
void read_along_k(const Weight& weight, const BinaryFile& file, std::uint64_t first,
                  std::span<std::uint8_t> out);

/// All of them, with K last and the even column in a byte's low half.
std::vector<std::uint8_t> read_codes(const Weight& weight);

/// Row-major and without padding, for a weight that has a `scale_grid`.
std::vector<std::uint8_t> read_block_scales(const Weight& weight);

}  // namespace perclock::internal
