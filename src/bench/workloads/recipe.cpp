#include "bench/workloads/recipe.hpp"

#include "base/format.hpp"

namespace perclock::internal {

Check check_equal(const std::string& what, std::uint64_t found, std::uint64_t expected) {
  if (found == expected) return {.elements = 1};
  return {.elements = 1,
          .wrong = 1,
          .first_wrong = formatted("{} is {:#x}, and should be {:#x}", what, found, expected)};
}

}  // namespace perclock::internal
