#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bench/model/case.hpp"
#include "bench/model/enums.hpp"
#include "bench/workloads/buffer_pool.hpp"
#include "bench/workloads/operands/generator.hpp"

namespace perclock::internal {

/// Whether A and B are stored as they are or transposed. All storage is row-major, so `nt` is
/// A·Bᵀ with A stored M×K and B stored N×K: the layout of a linear layer, and cuBLAS's "TN".
PERCLOCK_ENUM(Layout, nn, nt, tn, tt)

constexpr bool transposes_a(Layout layout) { return layout == Layout::tn || layout == Layout::tt; }
constexpr bool transposes_b(Layout layout) { return layout == Layout::nt || layout == Layout::tt; }

PERCLOCK_ENUM(Scaling, none, row, block, mxfp8, nvfp4, mxfp4)

struct Shape {
  std::uint64_t m = 0;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
};

/// C (M×N) = A (M×K) · B (K×N). With several groups, each has some rows of A and C, and its own B.
struct GemmProblem {
  Shape shape;
  Arithmetic arithmetic;
  Layout layout = Layout::nt;
  Generator a;
  Generator b;
  std::vector<std::uint64_t> group_rows = {shape.m};  ///< they add up to M
  Scaling scaling = Scaling::none;
  std::optional<Generator> scales;  ///< in place of those that quantizing gives
  double output_scale = 1;          ///< a power of two that multiplies C
  double least_share = 1;           ///< as in BufferNeeds
};

enum class Side : std::uint8_t { a, b };

/// Weights with scales can go with activations of 16 bits.
inline bool has_scales(const GemmProblem& problem, Side side) {
  const DType dtype = problem.arithmetic.dtype;
  return problem.scaling != Scaling::none &&
         (side == Side::b || dtype == DType::e2m1 || dtype == DType::e4m3);
}

/// Where one group lies, in elements.
struct GemmGroup {
  Shape shape;
  std::uint64_t a_offset;
  std::uint64_t b_offset;
  std::uint64_t c_offset;
};

/// Those that have rows.
inline std::vector<GemmGroup> groups_of(const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  std::vector<GemmGroup> groups;
  for (std::uint64_t first_row = 0, index = 0; const std::uint64_t rows : problem.group_rows) {
    if (rows > 0) groups.push_back({{rows, n, k}, first_row * k, index * k * n, first_row * n});
    first_row += rows;
    ++index;
  }
  return groups;
}

constexpr DType output_type(DType input) {
  switch (input) {
    case DType::e2m1:
    case DType::e5m2:
    case DType::e4m3: return DType::bf16;
    case DType::int8: return DType::int32;
    case DType::tf32: return DType::f32;
    default: return input;
  }
}

}  // namespace perclock::internal
