#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "bench/model/environment.hpp"
#include "bench/workloads/operands/generator.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// Everything that decides an operand's bits. Element i depends on these and on i alone.
struct OperandSource {
  Generator generator;
  DType dtype = DType::f32;
  std::uint64_t elements = 0;
  std::uint64_t seed = 0;
  std::uint32_t sequence = 0;  ///< tells a workload's operands apart
  std::string form;            ///< how its values were quantized, if its workload did that
  bool operator==(const OperandSource&) const = default;
};

/// Generates elements `first` up to `end` on the device that owns `data`, and waits for it.
/// Not for a file's.
void fill_operand(DeviceKind device, std::byte* data, const OperandSource& source,
                  std::uint64_t first, std::uint64_t end);

}  // namespace perclock::internal
