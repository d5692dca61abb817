#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "bench/engine/session.hpp"
#include "bench/model/recording.hpp"
#include "bench/stats/order.hpp"

namespace perclock::internal {

/// Which is faster when it runs for minutes? In its turn a case runs alone until its clock
/// settles, and its last whole power periods are measured. A block is one turn of each case.
class Sustained {
 public:
  explicit Sustained(Session& session);

  /// The least time in which `cases` can each have a period to settle and a period to measure.
  static double shortest_run_s(std::size_t cases);

  /// About the longest that it runs without a budget.
  static double longest_run_s(std::size_t cases);

  /// Spends `budget_s` in full. Without one, goes on until it is precise enough or reaches its cap.
  Ending run(std::optional<double> budget_s);

 private:
  struct Turn {
    double least_s;
    double most_s;      // how long it may wait for the clock
    double measured_s;  // at its end
  };

  void run_budgeted(double deadline_s);
  void run_budgeted_alone(double deadline_s);
  Ending run_until_precise();
  Ending run_alone_until_settled();

  void take_turn(std::size_t case_index, const Turn& turn);
  double now_s() const { return session_.device().now_s(); }

  Session& session_;
  std::vector<WindowSeries> series_;
  BalancedOrder order_;
  int block_ = 0;
};

}  // namespace perclock::internal
