#pragma once

// The cache state that a case really gets, which planning and reports must agree on.

#include <cstdint>

#include "core/method.hpp"
#include "core/recording.hpp"

namespace perclock::internal {

/// Whether a copy has left the cache by the time that its turn comes again.
inline bool rotation_is_cold(const Description& work, std::uint64_t cache_bytes) {
  if (!work.bytes || (work.user_buffers && work.copies == 1)) return false;
  return (*work.bytes == 0 && !work.user_buffers) ||
         *work.bytes * work.copies >= cold_cache_multiple * cache_bytes;
}

/// A flush before each call would be a load of its own, so where the user's buffers are too few to
/// rotate, a regime that runs them back to back leaves them warm.
inline Cache cache_state(const Recording& recording, const Description& work, Regime regime) {
  const bool stays_warm = regime != Regime::interleaved && work.user_buffers &&
                          !rotation_is_cold(work, recording.environment.device.cache_bytes);
  return stays_warm ? Cache::warm : recording.settings.cache;
}

}  // namespace perclock::internal
