#include "bench/workloads/buffer.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/cuda/runtime.hpp"
#include "base/errors.hpp"
#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/device/host/machine.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// What cuBLASLt's heuristics assume of every matrix.
constexpr std::size_t alignment = 256;

std::size_t aligned(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1), alignment);
}

std::shared_ptr<void> allocate(DeviceKind device, std::size_t bytes) {
  if (device == DeviceKind::cuda) return allocate_on_device(bytes);
  void* const memory = std::aligned_alloc(alignment, bytes);
  if (memory == nullptr) {
    throw OutOfMemory(formatted("too little memory: the host refused {}",
                                format_si(static_cast<double>(bytes), "B", 3)));
  }
  return {memory, std::free};
}

}  // namespace

Buffer::Buffer(DeviceKind device, std::size_t bytes, int copies)
    : device_(device),
      bytes_(bytes),
      pitch_(aligned(bytes)),
      copies_(copies),
      memory_(allocate(device, pitch_ * copies_)) {}

double Buffer::footprint(std::uint64_t bytes, int copies) {
  return static_cast<double>(aligned(bytes)) * copies;
}

void Buffer::poison() {
  if (device_ == DeviceKind::host) {
    std::memset(data(0), 0xFF, pitch_ * copies_);
    return;
  }
  check_cuda(cudaMemset(data(0), 0xFF, pitch_ * copies_), "poisoning outputs");
  wait_for_device("poisoning outputs");
}

void Buffer::replicate() {
  for (std::size_t done = 1; done < copies_; done *= 2) {
    move_bytes(device_, data(static_cast<int>(done)), data(0),
               std::min(done, copies_ - done) * pitch_);
  }
}

void Buffer::read(int copy, std::size_t offset, std::span<std::byte> out) const {
  move_bytes(device_, out.data(), data(copy) + offset, out.size());
}

void Buffer::read_all(const std::function<void(std::span<const std::byte>)>& visit) const {
  constexpr std::size_t piece_bytes = std::size_t{4} << 20U;
  std::vector<std::byte> staging(std::min(piece_bytes, bytes_));
  for (std::size_t offset = 0; offset < bytes_; offset += piece_bytes) {
    const auto piece = std::span(staging).first(std::min(piece_bytes, bytes_ - offset));
    read(0, offset, piece);
    visit(piece);
  }
}

std::vector<double> Buffer::values(int copy, DType dtype, std::size_t first, std::size_t stride,
                                   std::size_t count) const {
  constexpr std::size_t widest_2d_pitch = std::size_t{1} << 30U;
  const std::size_t size = bytes_of(dtype);
  const std::byte* const start = data(copy) + first * size;
  std::vector<std::byte> packed(count * size);
  if (stride == 1) {
    move_bytes(device_, packed.data(), start, packed.size());
  } else if (device_ == DeviceKind::cuda && stride * size <= widest_2d_pitch) {
    check_cuda(cudaMemcpy2D(packed.data(), size, start, stride * size, size, count,
                            cudaMemcpyDeviceToHost),
               "reading a column");
  } else {
    for (std::size_t i = 0; i < count; ++i) {
      move_bytes(device_, &packed[i * size], start + i * stride * size, size);
    }
  }

  std::vector<double> result(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &packed[i * size], size);
    result[i] = decode(dtype, bits);
  }
  return result;
}

void move_bytes(DeviceKind device, void* to, const void* from, std::size_t bytes) {
  if (device == DeviceKind::host) {
    if (bytes > 0) std::memcpy(to, from, bytes);  // an empty tensor has no address
    return;
  }
  wait_for_device("copying a buffer");
  check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying a buffer");
  wait_for_device("copying a buffer");
}

std::size_t free_bytes(DeviceKind device) {
  // Of memory that a GPU shares with the host, CUDA counts the page cache as taken.
  if (device == DeviceKind::host || device_attribute(cudaDevAttrIntegrated) != 0)
    return available_memory_bytes();
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
  return free;
}

void require_memory(DeviceKind device, double bytes) {
  const std::size_t free = free_bytes(device);
  if (bytes <= static_cast<double>(free)) return;
  throw OutOfMemory(
      formatted("too little memory: it needs {} and the {} has {} free; make it "
                "smaller",
                format_si(bytes, "B", 3), device == DeviceKind::host ? "host" : "GPU",
                format_si(static_cast<double>(free), "B", 3)));
}

}  // namespace perclock::internal
