#pragma once

#include <cstdint>
#include <variant>

#include "base/names.hpp"
#include "kernels/mxfp4/repack.hpp"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal {

enum class Fp4Kind : std::uint8_t { nvfp4, mxfp4 };
constexpr auto names(Fp4Kind /*tag*/) {
  return names_by_value<Fp4Kind>({{Fp4Kind::nvfp4, "nvfp4"}, {Fp4Kind::mxfp4, "mxfp4"}});
}

/// In the order of Fp4Kind.
using Fp4Matrix = std::variant<nvfp4::Quantized, mxfp4::Quantized>;

struct Fp4Shape {
  Fp4Kind kind;
  std::int64_t rows;
  std::int64_t columns;
};

inline Fp4Shape shape_of(const Fp4Matrix& matrix) {
  const auto kind = static_cast<Fp4Kind>(matrix.index());
  return std::visit([&](const auto& x) { return Fp4Shape{kind, x.rows, x.columns}; }, matrix);
}

inline const TileFormat& format_of(Fp4Kind kind) {
  return kind == Fp4Kind::nvfp4 ? nvfp4_format() : mxfp4_format();
}

}  // namespace perclock::internal
