#pragma once

// The operands of a GEMM with scales, laid out as cuBLASLt reads them. Both have K along a row.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/workloads/buffer_pool.hpp"
#include "bench/workloads/gemm/problem.hpp"
#include "formats/fp8.hpp"

namespace perclock::internal {

class ScaledOperand {
 public:
  /// Throws InputError if a row is not whole blocks.
  ScaledOperand(const GemmProblem& problem, Side side);

  /// Its codes, and its scales.
  std::array<BufferNeeds::Input, 2> inputs(BufferPool& pool) const;

  /// Code × scale, for some elements of one row.
  std::vector<double> values(const Buffer& codes, const Buffer& scales, int copy, std::size_t row,
                             std::size_t first, std::size_t count) const;

 private:
  struct Stored {
    std::vector<std::uint8_t> codes;
    std::vector<std::uint8_t> scales;
  };

  DType scale_type() const;
  std::size_t scale_count() const;
  std::size_t scale_index(std::size_t row, std::size_t column) const;  // of the grid of blocks

  Stored quantized(const std::byte* floats) const;
  Stored quantized_to_nvfp4(const std::byte* floats, DeviceKind device) const;
  Stored made(BufferPool& pool) const;
  void place_scales(std::span<const std::byte> row_major, Stored& stored) const;

  Scaling scaling_;
  Side side_;
  DType dtype_;
  Generator generator_;
  std::optional<Generator> scales_;
  Rectangle size_;
  Rectangle block_;
  Rectangle grid_;
};

}  // namespace perclock::internal
