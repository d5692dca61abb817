#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "perclock/types.hpp"

namespace perclock {

inline constexpr double default_margin = 0.005;

/// How to run. An empty value leaves the choice to perclock.
struct Options {
  /// "cuda" (the calling thread's current GPU), "cuda:N", a GPU's UUID, or "host".
  std::string device = "cuda";

  /// On a GPU, `measure` is sustained and `compare` takes both. The host has only interleaved.
  std::optional<RegimeChoice> regime = {};

  /// The time to spend. Without it or `calls`, a run goes on until it is precise enough.
  std::optional<double> budget_s = {};

  /// The exact number of timed calls of each case, interleaved.
  std::optional<std::int64_t> calls = {};

  /// Differences under this fraction count as the same.
  double margin = default_margin;

  /// Cold, except for callables on the host.
  std::optional<Cache> cache = {};

  /// Default: graph if every case can be captured, else gated. With `calls`, your code is gated.
  std::optional<Launch> launch = {};

  /// Seeds the run order, and the operands of workload strings.
  std::uint64_t seed = 0;

  /// Checks each window against a clock that an administrator has locked.
  std::optional<double> expect_clock_hz = {};

  /// The stream to measure on. By default perclock makes one.
  std::optional<Stream> stream = {};

  /// Polled a few times a second. Once it is true, the run returns what it has, marked incomplete.
  std::function<bool()> stop_requested = {};

  /// A file from `perclock peak --json`, whose measured peaks then stand in for nominal ones.
  std::optional<std::string> peak_file = {};
};

}  // namespace perclock
