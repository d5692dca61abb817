#pragma once

#include <optional>
#include <vector>

#include "bench/engine/session.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// Which is faster at the same clock? Windows are far shorter than the power controller's lag, and
/// come in balanced order, so all cases share one power state. A block is a round and its mirror.
class Interleaved {
 public:
  /// Without a budget it stops here at the latest.
  static constexpr double cap_s = 2;

  explicit Interleaved(Session& session);

  /// Spends `budget_s` in full, or makes the settings' count of calls. Without either, goes on
  /// until it is precise enough or reaches its cap. `unthrottled` cases need next to no warm-up.
  Ending run(std::optional<double> budget_s, bool unthrottled = false);

 private:
  Ending run_counted(int calls);

  Session& session_;
  std::vector<WindowSeries> series_;
};

}  // namespace perclock::internal
