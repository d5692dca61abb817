#pragma once

// This process as one rank of several, which srun, mpirun, torchrun or `--device all` started.

#include <optional>
#include <string>

#include "bench/model/environment.hpp"

namespace perclock::internal {

/// From the innermost launcher's variables. Empty if there is none, or they make no sense.
std::optional<Rank> this_rank();

/// The variable, and its value, that make a child of `--device all` that rank.
inline constexpr const char* rank_variable = "PERCLOCK_RANK";
std::string rank_text(const Rank& rank);

/// The rank of the child for one of this machine's GPUs. Under a launcher, each has as many.
Rank rank_for_gpu(int gpu, int gpus);

/// That of its local rank, or the only one that it sees. Throws DeviceError if there are too few.
int local_gpu(const Rank& rank, int gpus);

/// Fills in {host} and {rank}. Without a launcher the rank is 0.
std::string path_for(const std::string& pattern, const std::optional<Rank>& rank);

}  // namespace perclock::internal
