#include "engine/write_back.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "stats/median.hpp"

namespace perclock::internal {
namespace {

// Writing back all of L2 is under 1% of a longer call.
constexpr double longest_probed_call_s = 2e-3;

// Short calls that rotate are taken together, so that they move more than the noise.
constexpr double probed_calls_s = 100e-6;

// How much longer or shorter the calls make the eviction of L2.
struct Change {
  double from_clean_s = 0;
  double from_dirty_s = 0;
};

Change change_by_calls(Session& session, std::size_t index, int calls, int repeats) {
  std::vector<EnqueueWindow> windows;
  for (const double dirty_share : {0, 1}) {
    for (const int count : {calls, 0}) {
      WindowPlan plan = session.plan(index, count, /*flush=*/true);
      plan.dirty_share = dirty_share;
      plan.timed = Timed::write_back;
      windows.push_back(session.prepare(index, plan));
    }
  }
  for (int round = 0; round < repeats; ++round) {
    for (const EnqueueWindow& window : windows) window();
  }
  std::array<std::vector<double>, 4> lengths_s;
  for (std::size_t i = 0; const Timing& timing : session.device().collect()) {
    lengths_s.at(i++ % lengths_s.size()).push_back(timing.elapsed_s);
  }
  return {median(lengths_s[0]) - median(lengths_s[1]), median(lengths_s[2]) - median(lengths_s[3])};
}

}  // namespace

void measure_dirty_shares(Session& session, Regime regime) {
  constexpr double noise_s = 0.4e-6;
  Recording& recording = session.recording();
  const bool counts_calls = recording.settings.calls.has_value();
  std::vector<double> shares{0, 1};
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = recording.cases[i];
    const double pace_s = session.pace_s(i);
    if (!session.needs_isolation(i) || (pace_s > longest_probed_call_s && !counts_calls)) continue;
    const int most = std::min(session.most_calls(i, regime), each.description.copies);
    const int calls = static_cast<int>(std::clamp<double>(probed_calls_s / pace_s, 1, most));
    const int repeats = counts_calls || pace_s > 300e-6 ? 3 : 15;
    const auto [from_clean_s, from_dirty_s] = change_by_calls(session, i, calls, repeats);

    // The change is linear in the share, and the share sought is where it is zero.
    const double range_s = std::max(from_clean_s - from_dirty_s, noise_s);
    double share = std::clamp(from_clean_s / range_s, 0.0, 1.0);
    // Noise in a share would pass for a difference between cases, so like shares are made equal.
    const auto distance = [&](double other) { return std::abs(other - share); };
    const double nearest = std::ranges::min(shares, {}, distance);
    if (distance(nearest) < std::max(0.03, noise_s / range_s)) share = nearest;
    shares.push_back(share);
    each.dirty_share = share;
    session.collect();
  }
}

}  // namespace perclock::internal
