#include "engine/cache_probe.hpp"

#include <algorithm>

#include "core/cache_state.hpp"

namespace perclock::internal {
namespace {

// No cache holds what a longer lap reads, or matters to it.
constexpr double longest_lap_s = 20e-3;

int rounds_of(double window_s) { return static_cast<int>(std::clamp(5e-3 / window_s, 5.0, 15.0)); }

void probe_lap(Session& session, std::size_t index, Regime regime) {
  const int lap = session.recording().cases[index].description.copies;
  if (lap > session.most_calls(index, regime) || lap * session.pace_s(index) > longest_lap_s)
    return;
  const Cadence flushed = session.cadence(index, lap, /*flush=*/true, /*prime=*/false);
  const Cadence primed = session.cadence(index, lap, /*flush=*/true, /*prime=*/true);
  for (int round = 0; round < rounds_of(flushed.expected_s); ++round) {
    session.enqueue(flushed, regime, Phase::flushed, round);
    session.enqueue(primed, regime, Phase::primed, round);
  }
  session.collect();
}

void probe_neighbours(Session& session, std::size_t index, Regime regime) {
  const double pace_s = session.pace_s(index);
  if (pace_s > longest_lap_s) return;
  const auto one_call = [&](int copy, bool flush) {
    WindowPlan plan = session.plan(index, 1, flush);
    plan.first_copy = copy;
    return Cadence{index, 1, flush, plan.separated, pace_s, {session.prepare(index, plan)}};
  };
  const Cadence flushed = one_call(1, /*flush=*/true);
  const Cadence neighbour = one_call(0, /*flush=*/true);
  const Cadence primed = one_call(1, /*flush=*/false);
  for (int round = 0; round < rounds_of(pace_s); ++round) {
    session.enqueue(flushed, regime, Phase::flushed, round);
    session.enqueue(neighbour, regime, Phase::pilot, round);
    session.enqueue(primed, regime, Phase::primed, round);
  }
  session.collect();
}

}  // namespace

void probe_cache_residence(Session& session, Regime regime) {
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    const Case& each = session.recording().cases[i];
    const Description& work = each.description;
    if (each.launch == Launch::direct || work.has_setup) continue;
    if (cache_state(session.recording(), work, regime) == Cache::cold) {
      if (distinct_calls(work) > 1) probe_neighbours(session, i, regime);
    } else if (work.bytes != 0U || work.user_buffers) {
      probe_lap(session, i, regime);
    }
  }
}

}  // namespace perclock::internal
