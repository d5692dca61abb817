#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>

#include "base/stopwatch.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// The columns of the terminal behind a stream; empty for a pipe or a file.
std::optional<std::size_t> terminal_width(std::FILE* stream);

/// One line on standard error that follows a long run, and is erased at its end. Silent in a pipe.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  /// `place` says where a study stands, if this run is part of one.
  void update(const Recording& so_far, const std::function<std::string()>& place = {});
  void update(const std::string& step);

 private:
  void draw(const std::function<std::string()>& after_the_time);

  Stopwatch stopwatch_;
  double next_draw_s_ = 0.5;  // a short run shows nothing
  bool drawn_ = false;
};

/// From now on SIGINT, SIGTERM and SIGHUP ask the run to stop, so that it keeps what it measured.
/// Another, over a second later, ends the process at once.
void catch_stop_signals();
bool stop_signal_caught();

}  // namespace perclock::internal
