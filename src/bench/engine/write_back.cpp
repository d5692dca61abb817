#include "bench/engine/write_back.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "bench/stats/interval.hpp"
#include "bench/stats/order.hpp"

namespace perclock::internal {
namespace {

// Writing back all of L2 is under 1% of a longer call.
constexpr double longest_probed_call_s = 2e-3;

// Short calls that rotate are taken together, so that they move more than the noise.
constexpr double probed_calls_s = 100e-6;

// The shares that are tried. Dirty lines outlive clean ones, so a flush that writes half of its
// lines leaves most of Hopper's L2 dirty, and the cost is far from linear in the share.
constexpr std::array<double, 4> tried_shares{0, 0.25, 0.5, 1};

constexpr double noise_s = 0.4e-6;

// After a flush with each of those shares: how much longer the calls make the eviction of L2.
using Changes = std::array<double, tried_shares.size()>;

// Each graph has a fixed cost of its own, and so has each place in an order. Both are as large as
// the changes that are sought, so a probe averages over several graphs, in a shuffled order.
Changes changes_by_calls(Session& session, std::size_t index, int calls, int graphs,
                         std::size_t shares) {
  constexpr int repeats = 3;
  std::vector<EnqueueWindow> windows;
  for (int graph = 0; graph < graphs; ++graph) {
    for (const double dirty_share : std::span(tried_shares).first(shares)) {
      for (const int count : {calls, 0}) {
        WindowPlan plan = session.plan(index, count, /*flush=*/true);
        plan.dirty_share = dirty_share;
        plan.timed = Timed::write_back;
        windows.push_back(session.prepare(index, plan));
      }
    }
  }
  std::vector<std::size_t> order(repeats * windows.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(session.recording().settings.seed);
  portable_shuffle(order, random);
  for (const std::size_t each : order) windows[each % windows.size()]();

  std::vector<std::vector<double>> lengths_s(2 * shares);
  for (std::size_t i = 0; const Timing& timing : session.device().collect())
    lengths_s[order[i++] % lengths_s.size()].push_back(timing.elapsed_s);
  Changes changes_s{};
  for (std::size_t i = 0; i < shares; ++i)
    changes_s[i] = trimmed_mean(lengths_s[2 * i]) - trimmed_mean(lengths_s[2 * i + 1]);
  return changes_s;
}

// Where the change is zero. Each change is noisy, so the two in the middle are pooled.
double steady_share(const Changes& changes_s) {
  const auto [none_s, quarter_s, half_s, all_s] = changes_s;
  if (none_s < 2 * noise_s) return 0;
  if (quarter_s < -noise_s) return tried_shares[1] * none_s / (none_s - quarter_s);
  const double slope_s = std::max(none_s - all_s, noise_s);
  const double share =
      std::midpoint(tried_shares[1], tried_shares[2]) + std::midpoint(quarter_s, half_s) / slope_s;
  // Most kernels that come near a half write just as much as they read.
  return std::clamp(share, share > 0.41 ? 0.5 : 0, 1.0);
}

struct Probed {
  Changes changes_s;
  double share;
};

// Noise in a share would pass for a difference between cases, so only a clear one is kept.
bool are_alike(const Probed& a, const Probed& b) {
  double gap_s = 0;
  for (std::size_t i = 0; i < tried_shares.size(); ++i)
    gap_s += std::abs(a.changes_s[i] - b.changes_s[i]) / tried_shares.size();
  return std::abs(a.share - b.share) < 0.15 ||
         gap_s < std::max(2 * noise_s, 0.2 * std::max(a.changes_s[0], b.changes_s[0]));
}

}  // namespace

void measure_dirty_shares(Session& session, Regime regime, int most_graphs) {
  Recording& recording = session.recording();
  const bool counts_calls = recording.settings.calls.has_value();
  std::vector<Probed> earlier;
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = recording.cases[i];
    const double call_s = session.call_s(i);
    if (!session.needs_isolation(i) || (call_s > longest_probed_call_s && !counts_calls)) continue;
    const int most = std::min(session.most_calls(i, regime), each.description.copies);
    const int calls = static_cast<int>(std::clamp<double>(probed_calls_s / call_s, 1, most));
    const int graphs = counts_calls || call_s > 300e-6 ? 1 : most_graphs;
    // The first share shows a call that writes next to nothing. Rivals need all, to be compared.
    const bool may_skip = session.case_count() == 1 && !counts_calls;
    Changes changes_s{};
    if (may_skip) changes_s = changes_by_calls(session, i, calls, std::min(graphs, 4), 1);
    if (!may_skip || changes_s[0] > noise_s)
      changes_s = changes_by_calls(session, i, calls, graphs, tried_shares.size());
    Probed own{changes_s, steady_share(changes_s)};
    const auto like = std::ranges::find_if(earlier, std::bind_front(are_alike, own));
    if (like != earlier.end()) own.share = like->share;
    earlier.push_back(own);
    each.dirty_share = own.share;
    session.collect();
  }
}

}  // namespace perclock::internal
