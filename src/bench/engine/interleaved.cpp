#include "bench/engine/interleaved.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/model/method.hpp"
#include "bench/stats/interval.hpp"
#include "bench/stats/order.hpp"

namespace perclock::internal {
namespace {

constexpr double interleaved_window_s = 1e-3;

// From idle, the power controller takes 50 to 150 ms to step in. Until then each hot kernel runs at
// a clock of its own.
constexpr double warmup_s = 0.25;

// Blocks are queued this far ahead, so that the device rarely idles between them.
constexpr double interleaved_batch_s = 0.05;

// The clock steps only now and then, and fewer blocks than this can miss its steps altogether.
constexpr int first_look = 40;

// A shorter run would not show how a case's own figure drifts, however many windows it held.
constexpr double first_look_s = 0.15;

// At a flat clock, what this has not resolved is rarely resolved by more.
constexpr double unthrottled_cap_s = 0.4;

constexpr int rounds_per_block = 2;

// Runs the blocks of one phase, and counts them.
class Blocks {
 public:
  Blocks(Session& session, const std::vector<WindowSeries>& series_by_case, Phase phase)
      : session_(session),
        series_(series_by_case),
        phase_(phase),
        order_(series_by_case.size(), session.recording().settings.seed) {}

  int count() const { return count_; }

  // Runs until there are `most` blocks, or the deadline has passed and there are `least`.
  void run(double deadline_s, int least, int most) {
    const Device& device = session_.device();
    while (count_ < most && (count_ < least || device.now_s() < deadline_s)) {
      const double start_s = device.now_s();
      const double fit =
          block_s_ > 0 ? std::min(interleaved_batch_s, deadline_s - start_s) / block_s_ : 1;
      const int batch = std::clamp(static_cast<int>(std::ceil(fit)), 1, most - count_);
      for (int i = 0; i < batch; ++i) enqueue_block();
      session_.collect();
      block_s_ = (device.now_s() - start_s) / batch;
    }
  }

  // An odd number leaves the last block without its mirror.
  void run_rounds(int rounds) {
    for (; rounds > 0; rounds -= rounds_per_block) {
      enqueue_block(std::min(rounds, rounds_per_block));
      if (count_ % 64 == 0) session_.collect();
    }
    session_.collect();
  }

 private:
  void enqueue_block(int rounds = rounds_per_block) {
    for (int round = 0; round < rounds; ++round) {
      for (const std::size_t index : order_.next_round()) {
        session_.enqueue(series_[index], Regime::interleaved, phase_, count_);
      }
    }
    ++count_;
  }

  Session& session_;
  const std::vector<WindowSeries>& series_;
  Phase phase_;
  BalancedOrder order_;
  int count_ = 0;
  double block_s_ = 0;
};

}  // namespace

Interleaved::Interleaved(Session& session)
    : session_(session),
      series_(session.series_by_case(
          Regime::interleaved, interleaved_window_s,
          session.case_count() == 1 ? Predecessor::itself : Predecessor::other_case)) {}

Ending Interleaved::run_counted(int calls) {
  Blocks(session_, series_, Phase::warmup).run_rounds(std::max(rounds_per_block, calls / 4));
  Blocks(session_, series_, Phase::measured).run_rounds(calls);
  return Ending::calls;
}

Ending Interleaved::run(std::optional<double> budget_s, bool unthrottled) {
  if (series_.size() == 1) session_.isolate(0);
  if (const auto calls = session_.recording().settings.calls) return run_counted(*calls);
  const int most_blocks = most_windows / rounds_per_block / static_cast<int>(series_.size());
  const double start_s = session_.device().now_s();
  const double allowed_s = budget_s.value_or(unthrottled ? unthrottled_cap_s : cap_s);
  const double deadline_s = start_s + allowed_s;
  Blocks(session_, series_, Phase::warmup)
      .run(start_s + (unthrottled ? 0 : std::min(warmup_s, allowed_s / 5)), 1, most_blocks / 10);

  Blocks blocks(session_, series_, Phase::measured);
  if (budget_s) {
    blocks.run(deadline_s, min_blocks, most_blocks);
    if (blocks.count() < most_blocks) return Ending::budget;
    session_.recording().notes.push_back(
        formatted("The interleaved regime ended early, at its limit of {} windows.", most_windows));
    return Ending::cap;
  }
  blocks.run(session_.device().now_s() + first_look_s, min_blocks, most_blocks / 2);
  for (int look = std::max(first_look, blocks.count());; look = next_look(look)) {
    blocks.run(deadline_s, min_blocks, std::min(look, most_blocks));
    if (blocks.count() < look) return Ending::cap;
    if (precision_reached(session_.recording(), Regime::interleaved)) return Ending::precision;
  }
}

}  // namespace perclock::internal
