#pragma once

// Finding out which memory a call writes, by what it leaves of values that were put there first.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/workloads/array_view.hpp"

namespace perclock::internal {

/// Every bit set, which is a NaN in each floating-point type.
inline constexpr std::byte usual_poison{0xFF};

struct Output {
  std::string name;  ///< as a message gives it, such as "output 1"
  ArrayView view;
  std::shared_ptr<void> owner;  ///< keeps the memory alive, where nothing else is sure to
};

/// Fills memory with `poison`, makes a call, and returns the outputs to search.
using PoisonedCall = std::function<std::vector<Output>(std::byte poison)>;

/// Says which elements the call leaves unwritten, if any. Any bits can be a right answer, so an
/// element counts only if it keeps each of several poisons, of which `usual_poison` is the first.
/// Without `fixed_count` it stops as soon as no element has kept them all.
std::optional<std::string> find_unwritten(const PoisonedCall& call, bool fixed_count);

/// Those of the floating-point `arrays` that `call` writes. The others may be its inputs, so a few
/// of their elements are changed in the last two bits alone, and then put back.
std::vector<Output> written_by(const std::function<void()>& call, std::vector<Output> arrays);

/// Runs `action`, and however it ends gives the arrays back the contents that they had.
void preserving(const std::vector<Output>& arrays, const std::function<void()>& action);

/// While it lives, malloc fills what it hands out, except for blocks from its cache of small ones.
class PoisonedHeap {
 public:
  explicit PoisonedHeap(std::byte poison);
  PoisonedHeap(const PoisonedHeap&) = delete;
  PoisonedHeap& operator=(const PoisonedHeap&) = delete;
  ~PoisonedHeap();
};

}  // namespace perclock::internal
