#pragma once

#include <cstddef>
#include <span>

#include "bench/model/case.hpp"
#include "tools/peak/probes/table.hpp"

namespace perclock::internal {

/// One warp's data, as it lies in memory. A and Bᵀ are row-major; a sparse A holds only the
/// elements that are kept. The sums run by chain, then register, then thread.
struct ProbeData {
  std::span<const std::byte> a;
  std::span<const std::byte> b;
  std::span<const std::byte> sums;
};

std::size_t a_bytes_of(const Probe& probe);
std::size_t b_bytes_of(const Probe& probe);
std::size_t chain_bytes_of(const Probe& probe);

/// Compares every chain's accumulators with `steps` times the product, computed in FP64.
Check check_sums(const Probe& probe, const ProbeData& data, int steps);

}  // namespace perclock::internal
