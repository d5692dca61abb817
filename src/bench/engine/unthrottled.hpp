#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// The sustained regime for cases that stay far below the power limit. The power controller then
/// never acts, so there is nothing to settle, and a turn takes a fortieth of a second.
class Unthrottled {
 public:
  explicit Unthrottled(Session& session);

  /// Runs each case alone until its power is known. False at the first that comes near the limit or
  /// is rising towards it, and if the device gives no energy counter.
  bool all_stay_below_the_limit();

  /// Empty if the clock moved after all. Its windows then count for nothing.
  std::optional<Ending> run();

 private:
  bool stays_below_the_limit(std::size_t case_index);
  bool clock_is_flat(std::size_t case_index) const;

  Session& session_;
  std::vector<WindowSeries> series_;
};

}  // namespace perclock::internal
