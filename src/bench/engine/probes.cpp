#include "bench/engine/probes.hpp"

#include <algorithm>

#include "bench/analysis/blocks.hpp"
#include "bench/model/method.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {
namespace {

// A longer rotation over the copies reads more than any cache holds, or does not depend on it.
constexpr double longest_rotation_s = 20e-3;

int rounds_of(double window_s) { return static_cast<int>(std::clamp(5e-3 / window_s, 5.0, 15.0)); }

void probe_rotation(Session& session, std::size_t index, Regime regime) {
  const int calls = session.recording().cases[index].description.copies;
  if (calls > session.most_calls(index, regime) ||
      calls * session.call_s(index) > longest_rotation_s)
    return;
  const WindowSeries flushed =
      session.prepare_series(index, calls, /*flush=*/true, /*prime=*/false);
  const WindowSeries primed = session.prepare_series(index, calls, /*flush=*/true, /*prime=*/true);
  for (int round = 0; round < rounds_of(flushed.expected_s); ++round) {
    session.enqueue(flushed, regime, Phase::flushed, round);
    session.enqueue(primed, regime, Phase::primed, round);
  }
  session.collect();
}

void probe_neighbours(Session& session, std::size_t index, Regime regime) {
  const double call_s = session.call_s(index);
  if (call_s > longest_rotation_s) return;
  const auto calls_from = [&](int copy, int calls, bool flush) {
    WindowPlan plan = session.plan(index, calls, flush);
    plan.first_copy = copy;
    return WindowSeries{index,          calls,          flush,
                        plan.separated, calls * call_s, {session.prepare(index, plan)}};
  };
  // A call may read only part of its inputs, and a whole rotation then stays in the cache.
  const Description& work = session.recording().cases[index].description;
  const bool rotates = work.cloned && work.copies <= session.most_calls(index, regime) &&
                       rotation_is_cold(work, session.device().info().cache_bytes);
  const WindowSeries flushed = calls_from(1, 1, /*flush=*/true);
  const WindowSeries neighbour =
      rotates ? calls_from(1, work.copies, /*flush=*/true) : calls_from(0, 1, /*flush=*/true);
  const WindowSeries primed = calls_from(1, 1, /*flush=*/false);
  for (int round = 0; round < rounds_of(neighbour.expected_s); ++round) {
    session.enqueue(flushed, regime, Phase::flushed, round);
    session.enqueue(neighbour, regime, Phase::pilot, round);
    session.enqueue(primed, regime, Phase::primed, round);
  }
  session.collect();
}

constexpr int rounds = 6;
constexpr double probe_window_s = 1e-3;
constexpr double heater_window_s = 10e-3;
constexpr int preheat_windows = 25;
constexpr double first_rest_s = 0.05;
constexpr double rest_per_window = 5;

// During a longer call the clock moves away from its starting level.
constexpr double longest_call_s = 20e-3;

}  // namespace

void probe_cache_residence(Session& session, Regime regime) {
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    const Case& each = session.recording().cases[i];
    const Description& work = each.description;
    if (!is_queued(each.launch) || work.has_setup) continue;
    if (cache_state(session.recording(), work, regime) == Cache::cold) {
      if (work.user_buffers && work.copies > 1) probe_neighbours(session, i, regime);
    } else if (work.bytes != 0U || work.user_buffers) {
      probe_rotation(session, i, regime);
    }
  }
}

void probe_overlap(Session& session) {
  constexpr int repeats = 3;
  const Recording& recording = session.recording();
  const Regime regime = recording.regimes.back().regime;
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    const Case& each = recording.cases[i];
    const double call_s = session.call_s(i);
    const int calls = std::min(session.most_calls(i, regime) / 2, call_s < 200e-6 ? 16 : 2);
    if (!each.description.user_code || !is_queued(each.launch) || calls < 2 ||
        call_s > 4 * longest_shared_call_s) {
      continue;
    }
    const auto series = [&](bool separated) {
      WindowPlan plan = session.plan(i, calls, /*flush=*/session.needs_isolation(i));
      plan.separated = separated;
      return WindowSeries{i,         calls,          plan.flush,
                          separated, calls * call_s, {session.prepare(i, plan)}};
    };
    const WindowSeries overlapped = series(false);
    const WindowSeries separated = series(true);
    for (int round = 0; round < repeats; ++round) {
      session.enqueue(overlapped, regime, Phase::overlapped, round);
      session.enqueue(separated, regime, Phase::separated, round);
    }
    session.collect();
    if (overlapped_period_s(recording, i)) session.separate_calls(i, regime);
  }
}

SensitivityProbe::SensitivityProbe(Session& session)
    : session_(session),
      series_(session.series_by_case(Regime::sustained, probe_window_s, Predecessor::anything)) {
  std::erase_if(series_, [&](const WindowSeries& series) {
    return session.call_s(series.case_index) > longest_call_s;
  });
}

void SensitivityProbe::run_rested() {
  if (series_.empty()) return;
  session_.device().rest(first_rest_s);
  for (int round = 0; round < rounds; ++round) {
    for (const WindowSeries& series : series_) {
      session_.enqueue(series, Regime::sustained, Phase::rested, round);
      session_.collect();
      session_.device().rest(rest_per_window * std::max(probe_window_s, series.expected_s));
    }
  }
}

void SensitivityProbe::prepare_heater(Workload& heater) {
  heater_ = session_.heater_series(heater, heater_window_s);
}

void SensitivityProbe::run_heated() {
  if (series_.empty()) return;
  for (int i = 0; i < preheat_windows; ++i) {
    session_.enqueue(heater_, Regime::sustained, Phase::warmup, 0);
  }
  for (int round = 0; round < rounds; ++round) {
    for (const WindowSeries& series : series_) {
      session_.enqueue(heater_, Regime::sustained, Phase::heated, round);
      session_.enqueue(series, Regime::sustained, Phase::heated, round);
    }
  }
  session_.collect();
}

}  // namespace perclock::internal
