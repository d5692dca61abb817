#include "tensor.hpp"

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

namespace nb = nanobind;

struct DLPackType {
  std::uint8_t code;
  std::uint8_t bits;
  DType dtype;
};

// The codes are those of DLPack's DLDataTypeCode. Wide unsigned integers are read as signed ones.
constexpr std::array<DLPackType, 13> known_types{{
    {0, 8, DType::int8},
    {0, 16, DType::int16},
    {0, 32, DType::int32},
    {0, 64, DType::int64},
    {1, 16, DType::int16},
    {1, 32, DType::int32},
    {1, 64, DType::int64},
    {2, 16, DType::f16},
    {2, 32, DType::f32},
    {2, 64, DType::f64},
    {4, 16, DType::bf16},
    {10, 8, DType::e4m3},
    {12, 8, DType::e5m2},
}};

// An element as a number of parts: two for a complex one, and its bytes if the type is unknown.
std::pair<DType, int> parts_of(nb::dlpack::dtype type) {
  if (type.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex)) {
    type = {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float),
            static_cast<std::uint8_t>(type.bits / 2), static_cast<std::uint16_t>(2 * type.lanes)};
  }
  for (const DLPackType& known : known_types) {
    if (known.code == type.code && known.bits == type.bits) return {known.dtype, type.lanes};
  }
  const int bits = type.bits * type.lanes;
  if (bits % 8 != 0)
    throw InputError(formatted("its elements have {} bits; view it as bytes", bits));
  return {DType::uint8, bits / 8};
}

}  // namespace

Tensor::Tensor(nb::handle object) {
  nb::ndarray<> writable;
  writable_ = nb::try_cast(object, writable, /*convert=*/false);
  if (writable_) {
    view_ = nb::ndarray<nb::ro>(writable);
  } else {
    nb::try_cast(object, view_, /*convert=*/false);
  }
  if (!view_.is_valid()) {
    throw InputError(formatted("expected an array that supports DLPack, and this {} does not",
                               nb::inst_name(object).c_str()));
  }
  parts_of(view_.dtype());
}

bool Tensor::is_on_host() const {
  return view_.device_type() == nb::device::cpu::value ||
         view_.device_type() == nb::device::cuda_host::value;
}

Array Tensor::array(std::string name) const {
  const auto [dtype, parts] = parts_of(view_.dtype());
  Array result{.data = const_cast<void*>(view_.data()), .dtype = dtype, .name = std::move(name)};
  for (std::size_t axis = 0; axis < view_.ndim(); ++axis) {
    result.shape.push_back(static_cast<std::int64_t>(view_.shape(axis)));
    result.strides.push_back(view_.stride(axis) * parts);
  }
  result.shape.push_back(parts);
  result.strides.push_back(1);
  return result;
}

}  // namespace perclock::internal
