#include "bench/engine/session.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/device/workload.hpp"
#include "bench/model/method.hpp"
#include "bench/model/recording.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// A window's calls must be quick to capture, or be queued well before the blocking timeout.
int launch_limit(const Case& each) {
  if (each.description.has_setup) return 1;
  if (each.launch == Launch::direct) return 1 << 24;
  const bool graph = each.launch == Launch::graph;
  double limit = graph ? max_copies : 128;
  if (each.eager) {
    constexpr double quickest_launch_s = 2e-6;
    const double host_s = std::max(each.eager->host_s, quickest_launch_s);
    if (each.launch == Launch::traced)
      return static_cast<int>(std::clamp(2e-3 / host_s, 1.0, limit));
    const double launches =
        each.trace ? std::max(1, operations_in(*each.trace)) : host_s / quickest_launch_s;
    limit = std::min({limit, (graph ? 0.5 : usual_blocking_timeout_s / 5) / host_s,
                      (graph ? 16384 : most_gated_launches) / launches});
  }
  return std::max(1, static_cast<int>(limit));
}

// A sustained turn is steered by the clock, and means nothing without it.
bool needs_a_clock(const Window& window) {
  return window.regime == Regime::sustained &&
         (window.phase == Phase::warmup || window.phase == Phase::measured ||
          window.phase == Phase::power);
}

}  // namespace

Session::Session(Device& device, const std::vector<Workload*>& workloads, Recording& recording,
                 const Observer& observer)
    : device_(device), recording_(recording), observer_(observer) {
  for (Workload* const workload : workloads) {
    entries_.push_back({.workload = workload, .copies = workload->description().copies});
  }
}

Session::Entry& Session::entry(std::size_t case_index) {
  return case_index == heater_index ? heater_ : entries_.at(case_index);
}

void Session::run_pilots(Regime regime) {
  ready_s_ = device_.now_s();
  for (std::size_t i = 0; i < case_count(); ++i) {
    const Case& each = recording_.cases[i];
    entries_[i].launch = each.launch;
    const bool one_call = recording_.settings.calls || entries_[i].waits_at_times;
    entries_[i].launch_limit = one_call ? 1 : launch_limit(each);
    entries_[i].separated = false;
    if (each.eager && each.launch != Launch::graph) entries_[i].host_s = each.eager->host_s;
    run_pilot(i, regime, each.stamp_cost_s);
  }
}

void Session::separate_calls(std::size_t case_index, Regime regime) {
  Entry& each = entries_[case_index];
  each.separated = true;
  each.launch_limit = std::max(1, each.launch_limit / 2);  // the stamps are launches too
  run_pilot(case_index, regime, recording_.cases[case_index].stamp_cost_s);
}

// Windows grow until one is long enough to time a call by.
void Session::run_pilot(std::size_t case_index, Regime regime, double stamp_cost_s) {
  constexpr double long_enough_s = 100e-6;
  Entry& pilot = entry(case_index);
  const bool flush = pilot.copies > 1 || needs_flush(case_index, regime);
  const int most = most_calls(case_index, regime);
  for (int calls = 1;; calls = std::min(calls * 8, most)) {
    const WindowSeries trial = prepare_series(case_index, calls, flush, /*prime=*/false);
    // The shorter of two, unless one is long: the first can meet a cold instruction cache.
    double shortest_s = 0;
    for (int repeat = 0; repeat < 2; ++repeat) {
      if (shortest_s >= longest_queue_s && !recording_.settings.calls) break;
      enqueue(trial, regime, Phase::pilot, 0);
      collect();
      const double elapsed_s = recording_.windows.back().timing.elapsed_s;
      shortest_s = repeat == 0 ? elapsed_s : std::min(shortest_s, elapsed_s);
    }
    pilot.call_s = std::max(shortest_s - stamp_cost_s, 1e-9) / calls;
    if (shortest_s >= long_enough_s || calls == most) return;
  }
}

// Whether a case must be cold, and its copies are too few to fill the cache.
bool Session::needs_flush(std::size_t case_index, Regime regime) const {
  if (case_index == heater_index) return false;
  const Description& work = recording_.cases[case_index].description;
  return cache_state(recording_, work, regime) == Cache::cold &&
         (work.has_setup || !rotation_is_cold(work, device_.info().cache_bytes));
}

// Whether a case must be warm, and an untimed call can make it so after something else has run.
bool Session::needs_primer(std::size_t case_index, Regime regime) const {
  const Description& work = recording_.cases[case_index].description;
  if (cache_state(recording_, work, regime) == Cache::cold) return false;
  if (work.has_setup || recording_.settings.calls) return false;
  if (!work.bytes || work.user_buffers) return entries_[case_index].call_s < longest_shared_call_s;
  return *work.bytes > 0 && *work.bytes < cold_cache_multiple * device_.info().cache_bytes;
}

int Session::most_calls(std::size_t case_index, Regime regime) const {
  const Entry& each = case_index == heater_index ? heater_ : entries_[case_index];
  // After a flush each copy is cold once.
  return needs_flush(case_index, regime) ? std::min(each.launch_limit, each.copies)
                                         : each.launch_limit;
}

// Cases of similar speed get equal windows, so that a window's own overhead cancels.
std::vector<int> Session::calls_per_window(Regime regime, double window_s) const {
  const auto alike = [&](std::size_t i, std::size_t j) {
    return std::abs(std::log(entries_[i].call_s / entries_[j].call_s)) < 0.4 &&
           entries_[i].copies == entries_[j].copies &&
           needs_flush(i, regime) == needs_flush(j, regime);
  };
  std::vector<int> calls;
  for (std::size_t i = 0; i < case_count(); ++i) {
    std::size_t model = 0;
    while (!alike(i, model)) ++model;
    int most = most_calls(i, regime);
    for (std::size_t j = i + 1; j < case_count(); ++j) {
      if (alike(i, j)) most = std::min(most, most_calls(j, regime));
    }
    const double wanted = model < i ? calls[model] : window_s / entries_[i].call_s;
    calls.push_back(tiling_calls(wanted, entries_[i].copies, most));
  }
  return calls;
}

std::vector<WindowSeries> Session::series_by_case(Regime regime, double window_s,
                                                  Predecessor predecessor) {
  const std::vector<int> calls = calls_per_window(regime, window_s);
  std::vector<WindowSeries> result;
  for (std::size_t i = 0; i < case_count(); ++i) {
    const Entry& each = entries_[i];
    // Cases that share copies continue one rotation, or are flushed if their windows differ.
    bool out_of_step = false;
    for (std::size_t j = 0; j < case_count() && each.copies > 1; ++j) {
      out_of_step |= entries_[j].copies == each.copies && calls[j] != calls[i];
    }
    const bool cold = recording_.settings.cache == Cache::cold;
    const bool prime = predecessor != Predecessor::itself && needs_primer(i, regime);
    const bool flush = needs_flush(i, regime) || predecessor == Predecessor::anything ||
                       (predecessor == Predecessor::other_case &&
                        ((out_of_step && cold) || ((cold || prime) && needs_isolation(i))));
    result.push_back(prepare_series(i, calls[i], flush, prime));
  }
  if (regime == Regime::interleaved) add_graph_copies(result);
  return result;
}

WindowSeries Session::lone_series(std::size_t case_index, Regime regime, double window_s) {
  const Entry& each = entries_[case_index];
  const int calls =
      tiling_calls(window_s / each.call_s, each.copies, most_calls(case_index, regime));
  return prepare_series(case_index, calls, needs_flush(case_index, regime), /*prime=*/false);
}

WindowSeries Session::heater_series(Workload& heater, double window_s) {
  heater_.workload = &heater;
  device_.run_once(*heater_.workload, 0);
  heater_.launch = Launch::gated;
  if (std::ranges::count(entries_, Launch::graph, &Entry::launch) > 0) {
    try {
      device_.try_capture(*heater_.workload, 1);
    } catch (const NotReplayable& reason) {
      throw DeviceError(std::string("the hot GEMM cannot be replayed: ") + reason.what());
    }
    heater_.launch = Launch::graph;
  }
  heater_.launch_limit = launch_limit({.launch = heater_.launch});
  run_pilot(heater_index, Regime::sustained, 0);
  return prepare_series(heater_index,
                        tiling_calls(window_s / heater_.call_s, 1, heater_.launch_limit),
                        /*flush=*/false, /*prime=*/false);
}

WindowSeries Session::prepare_series(std::size_t case_index, int calls, bool flush, bool prime) {
  const Entry& each = entry(case_index);
  WindowSeries result{case_index, calls, flush, each.separated,
                      calls * std::max(each.call_s, each.host_s)};
  WindowPlan window = plan(case_index, calls, flush);
  window.prime = result.primes = prime;
  // After a flush every copy is cold again, so one window can repeat, unless copies differ in code.
  const int copies = flush ? distinct_calls(each.workload->description()) : each.copies;
  for (; window.first_copy < copies; window.first_copy += calls) {
    result.steps.push_back(prepare(case_index, window));
  }
  return result;
}

WindowPlan Session::plan(std::size_t case_index, int calls, bool flush) {
  const Entry& each = entry(case_index);
  WindowPlan window{.workload = each.workload,
                    .launch = each.launch,
                    .calls = calls,
                    .flush = flush,
                    .separated = each.separated};
  if (each.waits_at_times) window.blocking_timeout_s = short_blocking_timeout_s(each.host_s);
  if (case_index != heater_index)
    window.dirty_share = recording_.cases[case_index].dirty_share.optional().value_or(0);
  return window;
}

EnqueueWindow Session::prepare(std::size_t case_index, const WindowPlan& plan) {
  try {
    return device_.prepare(plan);
  } catch (const NotReplayable& reason) {
    const std::string name =
        case_index == heater_index ? "The hot GEMM" : in_quotes(recording_.cases[case_index].name);
    throw LaunchChanged{
        formatted("{} could not be captured again, so all cases ran by plain calls: {}.", name,
                  reason.what()),
        /*give_up_graphs=*/true};
  }
}

bool Session::needs_isolation(std::size_t case_index) {
  const Description& work = recording_.cases[case_index].description;
  if (device_.info().kind != DeviceKind::cuda || (work.bytes == 0U && !work.user_buffers))
    return false;
  if (!can_flush_) {
    try {
      device_.prepare({.workload = entries_[case_index].workload, .calls = 0, .flush = true});
      can_flush_ = true;
    } catch (const DeviceError&) {
      can_flush_ = false;  // beside a workload that fills the memory, to which L2 matters least
    }
  }
  return *can_flush_;
}

void Session::isolate(std::size_t case_index) {
  if (!needs_isolation(case_index)) return;
  record_queued();
  device_.prepare({.calls = 0, .flush = true})();
  device_.collect();
}

void Session::add_graph_copies(std::span<WindowSeries> originals, double longest_per_case_s) {
  constexpr int most_graphs = 32;
  std::vector<WindowSeries*> biased;
  for (WindowSeries& series : originals) {
    const Entry& each = entry(series.case_index);
    if (each.launch == Launch::graph && each.workload->description().user_buffers &&
        series.flushes && series.expected_s < longest_shared_call_s) {
      biased.push_back(&series);
    }
  }
  const double deadline_s =
      device_.now_s() + longest_per_case_s * static_cast<double>(biased.size());
  for (int graphs = 2; graphs <= most_graphs && device_.now_s() < deadline_s; ++graphs) {
    for (WindowSeries* const series : biased) {
      series->graph_copies.push_back(
          prepare_series(series->case_index, series->calls, /*flush=*/true, series->primes).steps);
      recording_.cases[series->case_index].graphs = graphs;
    }
  }
}

void Session::enqueue(const WindowSeries& series, Regime regime, Phase phase, int block) {
  if (queued_s_ > longest_queue_s) collect();
  int& next_copy = next_copy_[entry(series.case_index).copies];
  const int step = next_copy / series.calls % static_cast<int>(series.steps.size());
  next_copy = (step + 1) * series.calls;
  const std::size_t graph_copy = block % (series.graph_copies.size() + 1);
  const double start_s = device_.now_s();
  (graph_copy == 0 ? series.steps : series.graph_copies[graph_copy - 1])[step]();
  queued_.push_back({series.case_index, regime, phase, block, series.calls, series.flushes,
                     Timing{}, series.separated});
  // A window whose blocking kernel timed out took far longer than expected.
  const bool is_gated = entry(series.case_index).launch == Launch::gated;
  queued_s_ += std::max(series.expected_s, is_gated ? device_.now_s() - start_s : 0);
}

void Session::run_batch(WindowSeries& series, Phase phase, int block, double length_s) {
  const double start_s = device_.now_s();
  const int batch = std::max(1, static_cast<int>(length_s / series.expected_s));
  for (int i = 0; i < batch; ++i) enqueue(series, Regime::sustained, phase, block);
  collect();
  series.expected_s = (device_.now_s() - start_s) / batch;
}

void Session::keep_busy(WindowSeries& series, Phase phase, int block, double until_s) {
  do {
    run_batch(series, phase, block, std::min(power_period_s / 5, until_s - device_.now_s()));
  } while (device_.now_s() < until_s);
}

void Session::record_queued() {
  const std::vector<Window> queued = std::exchange(queued_, {});
  queued_s_ = 0;
  const std::vector<Timing> timings = device_.collect();
  for (std::size_t i = 0; i < queued.size(); ++i) {
    is_crowded_ |= timings.at(i).sms == 0;
    if (timings.at(i).sms == 0 && needs_a_clock(queued[i])) {
      throw LaunchChanged{};
    }
    recording_.windows.emplace_back(queued[i]).timing = timings.at(i);
  }
}

void Session::salvage() {
  try {
    record_queued();
  } catch (const DeviceError&) {
    return;  // the failure that ended the run is the one to report
  } catch (const LaunchChanged&) {
    return;
  }
}

void Session::collect() {
  const std::size_t first = recording_.windows.size();
  record_queued();
  observer_.on_progress(recording_);
  if (observer_.stop_requested()) throw Interrupted();
  look_for_waits(first);
}

// With a count of calls, starting again would put the ranks of a collective out of step.
void Session::look_for_waits(std::size_t first_window) {
  const std::vector<Window>& windows = recording_.windows;
  for (const Window& window : std::span(windows).subspan(first_window)) {
    Entry& each = entry(window.case_index);
    if (!window.timing.gate_timed_out || each.waits_at_times || recording_.settings.calls ||
        !each.workload->description().user_code) {
      continue;
    }
    if (std::ranges::count(windows, Phase::measured, &Window::phase) > 0) return;
    each.waits_at_times = true;
    throw LaunchChanged{};
  }
}

}  // namespace perclock::internal
