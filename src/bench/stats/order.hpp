#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace perclock::internal {

/// std::shuffle differs between standard libraries, and a seed must mean one order everywhere.
template <class T>
void portable_shuffle(std::vector<T>& items, std::mt19937_64& random) {
  for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random() % i]);
}

/// An endless, seeded series of rounds, each of which holds every case once.
///
/// Every second round mirrors the one before, so a pair gives all cases the same mean position and
/// cancels a linear drift. The pairs walk through a Williams square: over 2n rounds each of n cases
/// takes every position, and follows every other case, equally often.
class BalancedOrder {
 public:
  BalancedOrder(std::size_t cases, std::uint64_t seed);

  std::vector<std::size_t> next_round();

 private:
  std::mt19937_64 random_;
  std::vector<std::size_t> labels_;  // drawn anew for each square
  std::size_t round_ = 0;
};

}  // namespace perclock::internal
