#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/device/device.hpp"
#include "bench/engine/observer.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// No more than this is queued at a time, so that an interrupt does not wait long.
inline constexpr double longest_queue_s = 0.25;

/// A gated window must fit the driver's launch queue, of about 1,000.
inline constexpr int most_gated_launches = 512;

/// Every window is kept, so a phase of very short ones ends at this many.
inline constexpr int most_windows = 200'000;

/// The blocking kernel's timeout for calls that may wait for the GPU, and so stall until then.
inline double short_blocking_timeout_s(double host_s) { return 0.02 + 2 * host_s; }

/// Thrown to start a run again: a case needs another launch, or other work has filled the GPU.
struct LaunchChanged {
  std::optional<std::string> note;
  bool give_up_graphs = false;
};

/// A case's prepared windows of one length. Taken in turn, they rotate over its copies. If the
/// copies are too few to fill the cache (2,048 at most), a window uses each at most once.
struct WindowSeries {
  std::size_t case_index = 0;
  int calls = 1;
  bool flushes = false;
  bool separated = false;
  double expected_s = 0;             ///< the length of one window
  std::vector<EnqueueWindow> steps;  ///< step i starts at copy i × calls
  bool primes = false;
  /// The steps again, for blocks to take in turn.
  std::vector<std::vector<EnqueueWindow>> graph_copies;
};

/// What ran just before a window, which decides what it must do to meet the right cache state.
enum class Predecessor : std::uint8_t {
  itself,
  other_case,
  anything,  ///< the state must be the same whether the device was idle or busy
};

/// The cases of one run on one device: turns "run this case now" into recorded windows.
/// The regimes decide the order.
class Session {
 public:
  /// `workloads` are those of `recording.cases`.
  Session(Device& device, const std::vector<Workload*>& workloads, Recording& recording,
          const Observer& observer);

  Device& device() { return device_; }
  Recording& recording() { return recording_; }
  const Observer& observer() const { return observer_; }
  std::size_t case_count() const { return recording_.cases.size(); }

  Workload& workload(std::size_t case_index) { return *entry(case_index).workload; }

  /// Estimates each case's call time, after the preflight. The windows are recorded under `regime`.
  void run_pilots(Regime regime);

  /// The time since the pilots began, which leaves out whatever a first call compiled.
  double elapsed_s() const { return device_.now_s() - ready_s_; }

  /// From now on a stamp follows each call of the case, so that none overlaps the next.
  void separate_calls(std::size_t case_index, Regime regime);

  /// Whether some calls of a gated case wait for the GPU. It then has one call in a window.
  bool waits_at_times(std::size_t case_index) const { return entries_[case_index].waits_at_times; }

  /// Whether other work has left some window without cycles: its two stamps shared no SM.
  bool is_crowded() const { return is_crowded_; }

  /// The plan of a window, with the case's launch.
  WindowPlan plan(std::size_t case_index, int calls, bool flush);

  /// As Device::prepare, but a failed capture throws LaunchChanged.
  EnqueueWindow prepare(std::size_t case_index, const WindowPlan& plan);

  /// Whether the case's speed may depend on what other work left in L2, and a flush can undo that.
  bool needs_isolation(std::size_t case_index);

  /// Before a long turn of a case: evicts what other cases left in L2, persisting lines included.
  void isolate(std::size_t case_index);

  /// The rough time of one call.
  double call_s(std::size_t case_index) { return entry(case_index).call_s; }

  /// The most calls that one window of a case can hold.
  int most_calls(std::size_t case_index, Regime regime) const;

  /// For each case, windows that last about `window_s`, and hold at least one call.
  std::vector<WindowSeries> series_by_case(Regime regime, double window_s, Predecessor predecessor);
  WindowSeries lone_series(std::size_t case_index, Regime regime, double window_s);
  WindowSeries heater_series(Workload& heater, double window_s);
  WindowSeries prepare_series(std::size_t case_index, int calls, bool flush, bool prime);

  /// Each graph has a small fixed cost, which would bias a window of one short call. So such calls
  /// are captured up to 32 times, equally often and in turn, and the copies average that cost out.
  void add_graph_copies(std::span<WindowSeries> originals, double longest_per_case_s = 0.03);

  /// Queues the series' next window, for the next collect() to record. It calls collect() itself
  /// before so much is queued that an interrupt would wait long.
  void enqueue(const WindowSeries& series, Regime regime, Phase phase, int block);

  /// Runs sustained windows back to back until about that time, and at least one.
  void keep_busy(WindowSeries& series, Phase phase, int block, double until_s);

  /// About that long, with no wait for the host in between.
  void run_batch(WindowSeries& series, Phase phase, int block, double length_s);

  /// Waits for the queued windows and records them. Throws Interrupted if a stop was requested.
  void collect();

  /// After an exception: records the windows that were queued before it, if the device still works.
  void salvage();

 private:
  struct Entry {
    Workload* workload = nullptr;
    Launch launch = Launch::direct;
    int copies = 1;
    int launch_limit = 1;  // the calls that its launch allows in a window
    double host_s = 0;     // for each call, whenever a window is enqueued
    double call_s = 0;
    bool separated = false;
    bool waits_at_times = false;
  };

  Entry& entry(std::size_t case_index);
  void run_pilot(std::size_t case_index, Regime regime, double stamp_cost_s);
  bool needs_flush(std::size_t case_index, Regime regime) const;
  bool needs_primer(std::size_t case_index, Regime regime) const;
  std::vector<int> calls_per_window(Regime regime, double window_s) const;
  void record_queued();
  void look_for_waits(std::size_t first_window);

  Device& device_;
  Recording& recording_;
  const Observer& observer_;
  std::vector<Entry> entries_;
  Entry heater_;
  std::map<int, int> next_copy_;  // by number of copies, since such cases may share buffers
  std::vector<Window> queued_;
  double queued_s_ = 0;
  double ready_s_ = 0;
  std::optional<bool> can_flush_;
  bool is_crowded_ = false;
};

}  // namespace perclock::internal
