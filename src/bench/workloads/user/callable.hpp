#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/model/case.hpp"
#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"
#include "bench/workloads/user/callable_check.hpp"
#include "perclock/types.hpp"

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

/// The user's code as either API hands it over. perclock::Case explains the common parts.
struct Callable {
  std::string label;  ///< names the case, unless the user did
  std::optional<std::string> code_id;
  std::vector<Call> calls;
  bool cloned = false;  ///< as Description's
  bool bytes_counted = false;
  Call setup;
  Judge check;
  std::optional<Introspection> introspection;
  std::vector<Array> operands;
  bool operands_are_writable = true;
  std::vector<Array> outputs;
  Amounts amounts;

  // As Workload's. Each may be empty.
  std::function<void(Stream, bool capturing, const std::function<void()>&)> redirected;
  std::function<std::uint64_t()> captured_bytes_in_use;
  std::function<std::shared_ptr<void>(std::size_t)> borrow_memory;

  std::function<void()> enter;  ///< comes before each window, untimed. It may be empty.
  std::shared_ptr<void> owner;  ///< keeps the arrays' memory alive
};

/// Needs no device, so a mistake is refused (InputError) before any work.
Recipe callable_recipe(Callable callable, DeviceKind device);

/// As that recipe builds it, but first refills the operands for which `spec` names a kind.
std::unique_ptr<Workload> make_callable_workload(Callable callable, const Spec* spec,
                                                 BufferPool& pool, Description description);

}  // namespace perclock::internal
