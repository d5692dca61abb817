#include "bench/workloads/operands/tensor_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/format.hpp"
#include "bench/workloads/buffer.hpp"
#include "bench/workloads/operands/tensor_address.hpp"
#include "formats/npy.hpp"
#include "formats/scalar.hpp"
#include "formats/weight_values.hpp"

namespace perclock::internal {
namespace {

template <class Value>
std::vector<std::byte> stored_as(const TensorFile& tensor, std::vector<Value> values, DType dtype,
                                 std::uint64_t elements) {
  if (values.size() < elements) {
    throw InputError(formatted("{} has {} elements, and the operand needs {}", tensor.place,
                               values.size(), elements));
  }
  values.resize(elements);
  double largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) throw InputError(tensor.place + " holds a NaN or an infinity");
    largest = std::max(largest, std::abs(value));
  }
  const std::size_t width = bytes_of(dtype);
  std::vector<std::byte> bytes(elements * width);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t bits = encode_scaled(dtype, values[i], largest > 0 ? largest : 1);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  if (!std::isfinite(decode(dtype, encode_scaled(dtype, largest, largest > 0 ? largest : 1))))
    throw InputError(
        formatted("{} holds {:g}, which {} cannot", tensor.place, largest, name_of(dtype)));
  return bytes;
}

}  // namespace

TensorFile open_tensor_file(const std::string& place) {
  const auto [path, name] = address_of(place);
  if (path.empty()) throw InputError("expected file:PATH#TENSOR");
  if (is_npy(path) && !name.empty())
    throw InputError("a .npy file holds one array; leave #" + name + " out");
  const Extents shape =
      is_npy(path) ? NpyFile(path).shape() : find_weight(Checkpoint(path), name).shape;
  if (product(shape) == 0) throw InputError("it has no elements");
  const std::uint64_t columns = shape.empty() ? 1 : shape.back();
  return {place, product(shape) / columns, columns,
          product(std::span(shape).first(std::max<std::size_t>(shape.size(), 2) - 2))};
}

void require_rows(const TensorFile& tensor, std::uint64_t rows, std::uint64_t columns) {
  if (rows <= tensor.rows && columns == tensor.columns) return;
  throw InputError(formatted(
      "{} is {}x{}, and the operand is stored as {}x{}; make the shape and the files agree",
      tensor.place, tensor.rows, tensor.columns, rows, columns));
}

std::vector<std::byte> read_tensor_file(const TensorFile& tensor, DType dtype,
                                        std::uint64_t elements) {
  require_memory(DeviceKind::host,
                 2 * sizeof(double) * static_cast<double>(tensor.rows * tensor.columns));
  const auto [path, name] = address_of(tensor.place);
  if (is_npy(path)) return stored_as(tensor, NpyFile(path).values(), dtype, elements);
  return stored_as(tensor, decode_weight(find_weight(Checkpoint(path), name)), dtype, elements);
}

}  // namespace perclock::internal
