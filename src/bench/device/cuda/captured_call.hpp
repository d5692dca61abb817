#pragma once

// What one call left in a captured graph, and whether a replay can stand for the call.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <set>
#include <vector>

namespace perclock::internal {

using GraphNodes = std::vector<cudaGraphNode_t>;

/// The nodes that the next operation on a capturing stream will depend on.
GraphNodes last_captured(cudaStream_t stream);

/// For each node its kind and, for a kernel, its function, its grid and its scalar arguments.
/// Addresses are left out, since calls may allocate or rotate their buffers.
using CallSignature = std::vector<std::vector<std::uint64_t>>;

/// Of the nodes between two results of last_captured. Throws NotReplayable if any uses the host's
/// memory or runs its code: a replay would find them gone, or no longer as the call left them.
/// `earlier` gathers the nodes of a graph's calls, which are given in order.
CallSignature signature_between(const GraphNodes& before, const GraphNodes& after,
                                std::set<cudaGraphNode_t>& earlier);

}  // namespace perclock::internal
