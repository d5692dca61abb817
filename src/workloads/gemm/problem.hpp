#pragma once

#include <cstdint>

#include "core/case.hpp"
#include "core/names.hpp"
#include "workloads/operands/generator.hpp"
#include "workloads/workshop.hpp"

namespace perclock::internal {

/// Whether A and B are stored as they are or transposed. All storage is row-major, so `nt` is
/// A·Bᵀ with A stored M×K and B stored N×K: the layout of a linear layer, and cuBLAS's "TN".
enum class Layout : std::uint8_t { nn, nt, tn, tt };
constexpr auto names(Layout /*tag*/) { return name_list("nn", "nt", "tn", "tt"); }

constexpr bool transposes_a(Layout layout) { return layout == Layout::tn || layout == Layout::tt; }
constexpr bool transposes_b(Layout layout) { return layout == Layout::nt || layout == Layout::tt; }

struct Shape {
  std::uint64_t m = 0;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
};

/// C (M×N) = A (M×K) · B (K×N).
struct GemmProblem {
  Shape shape;
  Arithmetic arithmetic;
  Layout layout = Layout::nt;
  Generator a;
  Generator b;
};

constexpr DType output_type(DType input) {
  switch (input) {
    case DType::e4m3: return DType::bf16;
    case DType::int8: return DType::int32;
    case DType::tf32: return DType::f32;
    default: return input;
  }
}

}  // namespace perclock::internal
