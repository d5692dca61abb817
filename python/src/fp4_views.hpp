#pragma once

// Python's Quantized, by the addresses of its arrays.

#include <variant>

#include "addresses.hpp"
#include "formats/scale_grid.hpp"
#include "kernels/fp4/kind.hpp"

namespace perclock::internal {

/// Rows, columns, the layout, the codes, the scales, the global scale, and whether each row has
/// one.
using View = std::tuple<std::int64_t, std::int64_t, std::string, Address, Address, Address, bool>;

/// Rows, columns, the codes and the scales.
using MxView = std::tuple<std::int64_t, std::int64_t, Address, Address>;
using AnyView = std::variant<View, MxView>;

inline ScaleLayout layout_of(const std::string& text) {
  return parse_name<ScaleLayout>("scale layout", text);
}

inline nvfp4::Quantized quantized_of(const View& view) {
  const auto& [rows, columns, layout, codes, scales, global_scale, per_row] = view;
  return {rows,
          columns,
          std::bit_cast<std::uint8_t*>(codes),
          std::bit_cast<std::uint8_t*>(scales),
          std::bit_cast<float*>(global_scale),
          layout_of(layout),
          per_row};
}

inline mxfp4::Quantized quantized_of(const MxView& view) {
  const auto& [rows, columns, codes, scales] = view;
  return {rows, columns, std::bit_cast<std::uint8_t*>(codes), std::bit_cast<std::uint8_t*>(scales)};
}

inline Fp4Matrix fp4_matrix_of(const AnyView& view) {
  return std::visit([](const auto& each) { return Fp4Matrix(quantized_of(each)); }, view);
}

}  // namespace perclock::internal
