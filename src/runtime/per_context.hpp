#pragma once

#include <map>
#include <mutex>

#include "runtime/caller_state.hpp"

namespace perclock::internal {

/// What `make` returned when it was first called in the current CUDA context. Each lambda has a
/// table of its own. Handles, streams and a kernel's attributes all belong to one context.
template <class Make>
const auto& once_per_context(Make make) {
  static std::mutex mutex;
  // Never destroyed: by then cuBLASLt and the driver may be gone.
  static auto& values = *new std::map<unsigned long long, decltype(make())>;
  const unsigned long long context = current_context_id();
  const std::scoped_lock lock(mutex);
  const auto found = values.find(context);
  return found != values.end() ? found->second : values.emplace(context, make()).first->second;
}

}  // namespace perclock::internal
