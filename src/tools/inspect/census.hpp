#pragma once

// Counts the codes of a tensor, and the patterns that its zeros make, a piece at a time.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "perclock/types.hpp"
#include "tools/inspect/inspection.hpp"

namespace perclock::internal {

class Census {
 public:
  /// One of e2m1, e4m3, bf16, f16 and f32.
  explicit Census(DType dtype);

  /// Each piece must start on a group of eight elements, and have under 2^32 bytes.
  void add(std::span<const std::uint8_t> bytes);
  void add(const Census& other);

  std::uint64_t not_finite() const;

  /// All but its name, format, shape and faults. A group never spans two rows.
  WeightFacts facts(std::uint64_t row_length) const;

 private:
  void add_nibbles(std::span<const std::uint8_t> bytes);
  template <class Bits>
  void add_as(std::span<const std::uint8_t> bytes);

  DType dtype_;
  std::uint64_t elements_ = 0;
  std::uint64_t not_finite_f32_ = 0;
  std::vector<std::uint64_t> histogram_;  ///< empty for f32
  /// Groups of eight, by the number of non-zeros in each of their four pairs: two bits a pair.
  std::array<std::uint64_t, 256> patterns_{};
};

/// Weighted by elements. Each figure is of the weights that have it.
WeightFacts total_of(std::span<const WeightFacts> weights);

}  // namespace perclock::internal
