#include "bench/device/cuda/stamp.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bench/model/window.hpp"

namespace perclock::internal {

void interpolate_times(std::span<Stamp> stamps, std::span<const Stamp> ticks,
                       std::int64_t step_ns) {
  std::vector<const Stamp*> pairs(std::ranges::max(ticks, {}, &Stamp::sm).sm + 1);
  for (std::size_t i = 0; i + 1 < ticks.size(); i += 2) pairs[ticks[i].sm] = &ticks[i];

  const auto step = static_cast<double>(step_ns);
  for (Stamp& stamp : stamps) {
    double late_ns = step / 2;  // all that is known without a pair, or if the counter paused
    if (const Stamp* const pair = stamp.sm < pairs.size() ? pairs[stamp.sm] : nullptr) {
      const double ns_per_cycle = static_cast<double>(pair[1].time_ns - pair[0].time_ns) /
                                  static_cast<double>(pair[1].cycles - pair[0].cycles);
      const Stamp& near = pair[stamp.cycles > pair[1].cycles ? 1 : 0];
      const double found_ns = static_cast<double>(near.time_ns - stamp.time_ns) +
                              static_cast<double>(stamp.cycles - near.cycles) * ns_per_cycle;
      if (std::abs(found_ns - late_ns) < step) late_ns = found_ns;
    }
    stamp.time_ns += std::llround(late_ns);
  }
}

Timing timing_between(std::span<const Stamp> begin, std::span<const Stamp> end,
                      std::int64_t origin_ns) {
  // SM ids may have gaps, and two blocks may have run on one SM.
  std::vector<const Stamp*> began(std::ranges::max(begin, {}, &Stamp::sm).sm + 1);
  for (const Stamp& stamp : begin) began[stamp.sm] = &stamp;

  int sms = 0;
  double start_ns = 0;
  double elapsed_ns = 0;
  double cycles = 0;
  for (const Stamp& last : end) {
    const Stamp* const first =
        last.sm < began.size() ? std::exchange(began[last.sm], nullptr) : nullptr;
    if (first == nullptr) continue;
    ++sms;
    start_ns += static_cast<double>(first->time_ns - origin_ns);
    elapsed_ns += static_cast<double>(last.time_ns - first->time_ns);
    cycles += static_cast<double>(last.cycles - first->cycles);
  }
  if (sms == 0) {
    return {.start_s = static_cast<double>(begin.front().time_ns - origin_ns) / 1e9,
            .elapsed_s = static_cast<double>(end.front().time_ns - begin.front().time_ns) / 1e9,
            .sms = 0,
            .gate_timed_out = begin.front().gate_timed_out != 0};
  }
  return {.start_s = std::round(start_ns / sms) / 1e9,
          .elapsed_s = std::round(elapsed_ns / sms) / 1e9,
          .cycles = std::round(cycles / sms),
          .sms = sms,
          .gate_timed_out = begin.front().gate_timed_out != 0};
}

}  // namespace perclock::internal
