#include "bench/model/result.hpp"

#include <algorithm>
#include <utility>

#include "bench/model/method.hpp"

namespace perclock::internal {

std::optional<Regime> deciding_regime(const Result& result) {
  for (const int blocks : {min_blocks, 1}) {
    for (const Regime regime : {Regime::from_idle, Regime::sustained, Regime::interleaved}) {
      const auto ready = std::ranges::count_if(result.measurements, [&](const Measurement& m) {
        return m.regime == regime && m.blocks >= blocks;
      });
      if (ready > 0 && std::cmp_equal(ready, result.recording.cases.size())) return regime;
    }
  }
  return std::nullopt;
}

}  // namespace perclock::internal
