#include "engine/cache_probe.hpp"

#include <algorithm>

#include "core/cache_state.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// No cache holds what a longer lap reads, or matters to it.
constexpr double longest_lap_s = 20e-3;

bool can_be_probed(Session& session, std::size_t index, Regime regime) {
  const Case& each = session.recording().cases[index];
  const Description& work = each.description;
  return cache_state(session.recording(), work, regime) == Cache::warm &&
         (work.bytes != 0U || work.user_buffers) && each.launch != Launch::direct &&
         !work.has_setup && work.copies <= session.most_calls(index, regime) &&
         work.copies * session.pace_s(index) < longest_lap_s;
}

}  // namespace

void probe_cache_residence(Session& session, Regime regime) {
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    if (!can_be_probed(session, i, regime)) continue;
    const int lap = session.recording().cases[i].description.copies;
    const Cadence flushed = session.cadence(i, lap, /*flush=*/true, /*prime=*/false);
    const Cadence primed = session.cadence(i, lap, /*flush=*/true, /*prime=*/true);
    const auto rounds = static_cast<int>(std::clamp(5e-3 / flushed.expected_s, 5.0, 15.0));
    for (int round = 0; round < rounds; ++round) {
      session.enqueue(flushed, regime, Phase::flushed, round);
      session.enqueue(primed, regime, Phase::primed, round);
    }
    session.collect();
  }
}

}  // namespace perclock::internal
