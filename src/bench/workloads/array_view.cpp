#include "bench/workloads/array_view.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/units.hpp"
#include "bench/workloads/buffer.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

void check_array(const Array& array) {
  if (!array.strides.empty() && array.strides.size() != array.shape.size()) {
    throw InputError("its shape and its strides differ in length");
  }
  if (array.dtype == DType::e2m1) throw InputError("its elements have 4 bits; view it as bytes");
  double elements = 1;
  for (const std::int64_t extent : array.shape) {
    if (extent <= 0) throw InputError("it has no elements");
    elements *= static_cast<double>(extent);
  }
  if (elements > static_cast<double>(most_array_elements))
    throw InputError("it has more than 2^48 elements");
  if (array.data == nullptr) throw InputError("its data is null");
}

}  // namespace

ArrayView::ArrayView(DeviceKind device, const Array& array)
    : device_(device),
      dtype_(array.dtype),
      lowest_(static_cast<std::byte*>(array.data)),
      run_bytes_(bytes_of(array.dtype)) {
  check_array(array);
  const auto size = static_cast<std::int64_t>(run_bytes_);
  std::int64_t contiguous = 1;
  for (std::size_t i = array.shape.size(); i-- > 0;) {
    const std::int64_t extent = array.shape[i];
    const std::int64_t stride = size * (array.strides.empty() ? contiguous : array.strides[i]);
    contiguous *= extent;
    if (extent == 1 || stride == 0) continue;
    if (stride < 0) lowest_ += stride * (extent - 1);
    axes_.push_back({static_cast<std::size_t>(extent), static_cast<std::size_t>(std::abs(stride))});
  }
  std::ranges::sort(axes_, {}, &Axis::stride_bytes);
  while (!axes_.empty() && axes_.front().stride_bytes == run_bytes_) {
    run_bytes_ *= axes_.front().extent;
    axes_.erase(axes_.begin());
  }
}

std::uint64_t ArrayView::elements() const {
  std::uint64_t count = run_bytes_ / bytes_of(dtype_);
  for (const Axis& axis : axes_) count *= axis.extent;
  return count;
}

std::size_t ArrayView::span_bytes() const {
  std::size_t bytes = run_bytes_;
  for (const Axis& axis : axes_) bytes += (axis.extent - 1) * axis.stride_bytes;
  return bytes;
}

void ArrayView::for_each_run(const std::function<void(std::size_t)>& visit_offset) const {
  std::vector<std::size_t> position(axes_.size());
  for (std::size_t offset = 0;;) {
    visit_offset(offset);
    std::size_t axis = 0;
    for (; axis < axes_.size() && ++position[axis] == axes_[axis].extent; ++axis) {
      position[axis] = 0;
      offset -= (axes_[axis].extent - 1) * axes_[axis].stride_bytes;
    }
    if (axis == axes_.size()) return;
    offset += axes_[axis].stride_bytes;
  }
}

// A run can be one element long, so memory crosses the bus in large pieces, gaps and all.
void ArrayView::stage(bool write_back,
                      const std::function<void(std::span<std::byte>)>& visit) const {
  constexpr std::size_t piece_bytes = std::size_t{4} << 20U;
  const std::size_t end = span_bytes();

  std::vector<std::byte> piece;
  std::size_t start = 0;
  const auto store = [&] {
    if (write_back && !piece.empty())
      move_bytes(device_, lowest_ + start, piece.data(), piece.size());
  };
  for_each_run([&](std::size_t offset) {
    for (const std::size_t run_end = offset + run_bytes_; offset < run_end;) {
      if (offset < start || offset >= start + piece.size()) {
        store();
        start = offset;
        piece.resize(std::min(piece_bytes, end - start));
        move_bytes(device_, piece.data(), lowest_ + start, piece.size());
      }
      const std::size_t bytes = std::min(run_end, start + piece.size()) - offset;
      visit(std::span(piece).subspan(offset - start, bytes));
      offset += bytes;
    }
  });
  store();
}

void ArrayView::read(const std::function<void(std::span<const std::byte>)>& visit) const {
  stage(/*write_back=*/false, visit);
}

void ArrayView::write(const std::function<void(std::span<std::byte>)>& fill) const {
  stage(/*write_back=*/true, fill);
}

void ArrayView::fill(std::byte value) const {
  write([&](std::span<std::byte> bytes) { std::ranges::fill(bytes, value); });
}

bool ArrayView::overlaps(const ArrayView& other) const {
  return std::less()(lowest_, other.lowest_ + other.span_bytes()) &&
         std::less()(other.lowest_, lowest_ + span_bytes());
}

}  // namespace perclock::internal
