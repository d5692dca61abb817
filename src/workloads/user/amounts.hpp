#pragma once

#include <optional>

#include "core/case.hpp"

namespace perclock::internal {

/// What the user says that one call does.
struct Amounts {
  std::optional<double> flops;
  std::optional<double> bytes;
  std::optional<double> units;
  std::optional<DType> dtype;
  std::optional<DType> accumulate;
};

/// Throws InputError for an amount that is not a positive number.
void check_amounts(const Amounts& amounts);

/// Enters those that were given.
void describe_amounts(const Amounts& amounts, Description& description);

}  // namespace perclock::internal
