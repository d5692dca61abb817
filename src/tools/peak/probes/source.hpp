#pragma once

#include <cstdint>
#include <string>

#include "tools/peak/probes/table.hpp"

namespace perclock::internal {

/// The bits of one register of operands that the probe uses; it clears the others.
std::uint64_t operand_mask(const Probe& probe);

std::string kernel_name(int chains);

/// CUDA source with a kernel for each of `chain_counts`. The architecture must support the probe.
/// Operands come from memory and no two chains start alike, so ptxas cannot merge or hoist them. An
/// emulated probe has a few additions that keep its conversions inside the loop. Each launch first
/// runs one iteration of the same loop, which is checked against FP64.
std::string probe_source(const Probe& probe, const Arch& arch);

}  // namespace perclock::internal
