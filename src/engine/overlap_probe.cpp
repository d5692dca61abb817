#include "engine/overlap_probe.hpp"

#include <algorithm>

#include "analysis/blocks.hpp"
#include "core/method.hpp"

namespace perclock::internal {

void probe_overlap(Session& session) {
  constexpr int repeats = 3;
  const Recording& recording = session.recording();
  const Regime regime = recording.regimes.back().regime;
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    const Case& each = recording.cases[i];
    const double pace_s = session.pace_s(i);
    const int calls = std::min(session.most_calls(i, regime) / 2, pace_s < 200e-6 ? 16 : 2);
    if (!each.description.user_code || each.launch == Launch::direct || calls < 2 ||
        pace_s > 4 * longest_shared_call_s) {
      continue;
    }
    const auto cadence = [&](bool separated) {
      WindowPlan plan = session.plan(i, calls, /*flush=*/session.needs_isolation(i));
      plan.separated = separated;
      return Cadence{i, calls, plan.flush, separated, calls * pace_s, {session.prepare(i, plan)}};
    };
    const Cadence overlapped = cadence(false);
    const Cadence separated = cadence(true);
    for (int round = 0; round < repeats; ++round) {
      session.enqueue(overlapped, regime, Phase::overlapped, round);
      session.enqueue(separated, regime, Phase::separated, round);
    }
    session.collect();
    if (overlapped_period_s(recording, i)) session.separate_calls(i, regime);
  }
}

}  // namespace perclock::internal
