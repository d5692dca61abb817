#pragma once

#include <string>

#include "bench/workloads/buffer_pool.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {

/// Runs the probe on the current GPU with every number of warps and chains, on random operands and
/// on zeros, and then its best shape on fewer SMs. Every point's sums are checked.
void sweep_probe(BufferPool& pool, const std::string& cubin, ProbeResult& result);

}  // namespace perclock::internal
