#pragma once

#include <cstddef>
#include <functional>

namespace perclock::internal {

/// The cores that this process may run on.
std::size_t usable_cores();

/// Calls `job` once for each number below `count`, on up to 16 cores, and on fewer if all the jobs
/// together work through few `bytes`. It throws what a job throws.
void in_parallel(std::size_t count, std::size_t bytes, const std::function<void(std::size_t)>& job);

}  // namespace perclock::internal
