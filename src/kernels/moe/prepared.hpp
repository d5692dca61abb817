#pragma once

// The public functions of perclock/moe.hpp, with their checks.

#include <memory>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "kernels/moe/launch.hpp"

namespace perclock::internal {

/// What `moe::Prepared` holds.
struct PreparedExperts {
  DeviceMemory memory;
  experts::Layer layer;
  experts::Gpu gpu;
  int device = 0;
};

PreparedExperts prepare_experts(const std::vector<Fp4Matrix>& gate_up,
                                const std::vector<Fp4Matrix>& down, Stream stream,
                                const moe::PrepareOptions& options);

PreparedExperts prepare_experts(const std::vector<moe::LosslessMatrix>& gate_up,
                                const std::vector<moe::LosslessMatrix>& down, Stream stream,
                                const moe::PrepareOptions& options);

moe::Choice choose_experts(const PreparedExperts& prepared, std::int64_t tokens, std::int64_t top_k,
                           const moe::ForwardOptions& options);

void launch_experts(const Array& x, const PreparedExperts& prepared, const Array& ids,
                    const Array& weights, const Array& out, Stream stream,
                    const moe::ForwardOptions& options);

}  // namespace perclock::internal
