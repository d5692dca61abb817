#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "bench/model/environment.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// Copies of one array, side by side in a device's memory. Every operation waits for its end, so
/// none belongs in a timed window.
class Buffer {
 public:
  /// Uninitialised.
  Buffer(DeviceKind device, std::size_t bytes, int copies);

  /// The memory that such a buffer takes.
  static double footprint(std::uint64_t bytes, int copies);

  std::byte* data(int copy) const { return static_cast<std::byte*>(memory_.get()) + copy * pitch_; }

  /// Sets every bit, which is a NaN in each floating-point type.
  void poison();

  /// Makes every copy equal to copy 0.
  void replicate();

  void read(int copy, std::size_t offset, std::span<std::byte> out) const;

  template <class T>
  std::vector<T> read_as(int copy, std::size_t offset, std::size_t count) const {
    std::vector<T> values(count);
    read(copy, offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Hands copy 0 to `visit` in order, in pieces of whole 16-byte words.
  void read_all(const std::function<void(std::span<const std::byte>)>& visit) const;

  /// The values of `count` elements, from element `first` on, `stride` elements apart.
  std::vector<double> values(int copy, DType dtype, std::size_t first, std::size_t stride,
                             std::size_t count) const;

 private:
  DeviceKind device_;
  std::size_t bytes_;
  std::size_t pitch_;
  std::size_t copies_;
  std::shared_ptr<void> memory_;
};

/// Copies between any of the host's memory and the device's, once the device is idle.
void move_bytes(DeviceKind device, void* to, const void* from, std::size_t bytes);

/// Of the host, or of the current GPU.
std::size_t free_bytes(DeviceKind device);

/// Throws DeviceError, at once, if the device has less than `bytes` free.
void require_memory(DeviceKind device, double bytes);

}  // namespace perclock::internal
