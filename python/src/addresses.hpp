#pragma once

// The kernels' arrays arrive as addresses, since asking for one through DLPack can make a stream
// wait, which a graph cannot capture. The Python side has checked their sizes and their device.

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "base/names.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

using Address = std::uintptr_t;

/// A stream of the current GPU; empty for the host.
using Queue = std::optional<Address>;

inline std::optional<Stream> stream_of(const Queue& queue) {
  return queue ? std::optional(std::bit_cast<Stream>(*queue)) : std::nullopt;
}

/// The address, the type, the rows, and the strides of both axes.
using MatrixView = std::tuple<Address, std::string, std::int64_t, std::int64_t, std::int64_t>;

inline DType type_of(const std::string& name) { return parse_name<DType>("type", name); }

inline Array array_of(const MatrixView& view, std::int64_t columns) {
  const auto& [data, type, rows, apart, along] = view;
  return {std::bit_cast<void*>(data), type_of(type), {rows, columns}, {apart, along}};
}

}  // namespace perclock::internal
