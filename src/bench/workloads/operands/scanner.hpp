#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "bench/model/case.hpp"

struct XXH3_state_s;  // NOLINT(readability-identifier-naming): xxHash's name

namespace perclock::internal {

/// Finds out what a buffer really holds, from all its elements, a piece at a time.
class OperandScanner {
 public:
  explicit OperandScanner(DType dtype);

  /// `bytes` holds whole elements.
  void add(std::span<const std::byte> bytes);

  OperandContents contents() const;

 private:
  struct Tally {
    double smallest_normal = 0;
    std::uint64_t elements = 0;
    std::uint64_t zeros = 0;
    std::uint64_t nans = 0;
    std::uint64_t denormals = 0;
    std::uint64_t finite = 0;
    double origin = 0;  // sums are of distances from the first finite value, which keeps digits
    double sum = 0;
    double squares = 0;
    std::array<std::array<std::uint64_t, 256>, 8> byte_counts{};
    std::vector<std::uint64_t> distinct;  // sorted

    void add(DType dtype, std::uint64_t bits, std::uint64_t count);
  };

  template <class Bits>
  void add_as(std::span<const std::byte> bytes);

  DType dtype_;
  std::vector<std::uint64_t> histogram_;  // for types of up to 16 bits, which are tallied last
  Tally tally_;
  std::shared_ptr<XXH3_state_s> hash_;
};

}  // namespace perclock::internal
