#include "bench/device/workload.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/units.hpp"
#include "bench/model/method.hpp"

namespace perclock::internal {

int copies_for(std::uint64_t bytes, std::uint64_t cache_bytes, Cache cache) {
  if (cache == Cache::warm || bytes == 0) return 1;
  const std::uint64_t needed =
      std::clamp<std::uint64_t>(divide_up(cold_cache_multiple * cache_bytes, bytes), 1, max_copies);
  // Three significant bits cost at most a quarter more memory, and leave plenty of divisors.
  const std::uint64_t step = std::max<std::uint64_t>(1, std::bit_floor(needed) / 4);
  return static_cast<int>(round_up(needed, step));
}

int tiling_calls(double wanted, int copies, int most) {
  wanted = std::clamp(wanted, 1.0, static_cast<double>(most));
  int best = 1;
  const auto consider = [&](int calls) {
    if (calls <= most && std::abs(std::log(calls / wanted)) < std::abs(std::log(best / wanted))) {
      best = calls;
    }
  };
  for (int divisor = 2; divisor <= copies; ++divisor) {
    if (copies % divisor == 0) consider(divisor);
  }
  const int rotations = std::max(1, static_cast<int>(wanted / copies));
  consider(rotations * copies);
  consider((rotations + 1) * copies);
  return best;
}

}  // namespace perclock::internal
