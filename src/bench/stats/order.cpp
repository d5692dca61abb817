#include "bench/stats/order.hpp"

#include <algorithm>
#include <numeric>

namespace perclock::internal {

BalancedOrder::BalancedOrder(std::size_t cases, std::uint64_t seed)
    : random_(seed), labels_(cases) {
  std::iota(labels_.begin(), labels_.end(), 0);
}

std::vector<std::size_t> BalancedOrder::next_round() {
  const std::size_t n = labels_.size();
  if (round_ % (2 * n) == 0) portable_shuffle(labels_, random_);

  // Row r of a Williams square is r, r+1, r-1, r+2, r-2, ... (mod n).
  const std::size_t row = round_ / 2 % n;
  std::vector<std::size_t> round(n);
  for (std::size_t position = 0; position < n; ++position) {
    const std::size_t offset = position % 2 == 1 ? (position + 1) / 2 : n - position / 2;
    round[position] = labels_[(row + offset) % n];
  }
  if (round_ % 2 == 1) std::ranges::reverse(round);
  ++round_;
  return round;
}

}  // namespace perclock::internal
