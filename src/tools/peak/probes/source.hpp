#pragma once

#include <cstdint>
#include <string>

#include "tools/peak/probes/table.hpp"

namespace perclock::internal {

/// The bits of one register of operands that the probe uses; it clears the others.
std::uint64_t operand_mask(const Probe& probe);

std::string kernel_name(int chains);

/// CUDA source with a kernel for each of `chain_counts`. The architecture must support the probe.
std::string probe_source(const Probe& probe, const Arch& arch);

}  // namespace perclock::internal
