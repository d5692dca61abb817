#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "bench/model/environment.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// The elements of a user's array, in the order in which memory holds them. A transposed view has
/// the same ones as its base; a broadcast element counts once; the gaps of a slice are left alone.
class ArrayView {
 public:
  /// Throws InputError if the array is malformed or empty.
  ArrayView(DeviceKind device, const Array& array);

  DType dtype() const { return dtype_; }
  const void* lowest() const { return lowest_; }
  std::uint64_t elements() const;

  // Each hands over all the elements, a piece at a time, in the host's memory.
  void read(const std::function<void(std::span<const std::byte>)>& visit) const;
  void write(const std::function<void(std::span<std::byte>)>& fill) const;

  /// Sets every byte of every element.
  void fill(std::byte value) const;

  /// Whether the two reach into one range of addresses.
  bool overlaps(const ArrayView& other) const;

  bool operator==(const ArrayView&) const = default;

 private:
  struct Axis {
    std::size_t extent;
    std::size_t stride_bytes;
    bool operator==(const Axis&) const = default;
  };

  std::size_t span_bytes() const;
  void for_each_run(const std::function<void(std::size_t)>& visit_offset) const;
  void stage(bool write_back, const std::function<void(std::span<std::byte>)>& visit) const;

  DeviceKind device_;
  DType dtype_;
  std::byte* lowest_;
  std::size_t run_bytes_;   // of elements that lie side by side
  std::vector<Axis> axes_;  // over the runs, by rising stride
};

}  // namespace perclock::internal
