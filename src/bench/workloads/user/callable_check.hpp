#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/device/workload.hpp"
#include "bench/workloads/user/poison.hpp"

namespace perclock::internal {

struct HeldArray {
  Array array;
  std::shared_ptr<void> owner;
  bool is_writable = true;
};

/// What a call's result showed, beyond passing or failing.
struct ResultRemarks {
  bool own_stream = false;  ///< it belongs to a framework that keeps a stream of its own
  // As Check's.
  std::optional<std::string> difference;
  std::optional<double> largest_error;
  std::optional<double> tolerance;
};

/// The memory behind a check that the user did not name, where the language lets perclock see it.
struct Introspection {
  Call call_and_keep;  ///< the case's last callable, with what it returns kept for the check
  std::function<std::vector<HeldArray>()> returned;
  std::function<std::vector<HeldArray>()> known_to_check;

  /// Drops what was kept, and poisons what its allocators would hand out next. Returns false if it
  /// does not know one of them.
  std::function<bool(std::byte)> poison_free_memory;

  /// Drops what was kept, too.
  std::function<ResultRemarks()> remarks;

  bool check_takes_result = false;
};

/// Says what is wrong, if anything is.
using Judge = std::function<std::optional<std::string>()>;

/// The result of a check of the user's code.
Check check_by_user(std::optional<std::string> fault, Checked depth);

/// Checks a callable, so that no earlier call's answer can pass for its own. That answer could be
/// in:
/// - A named output, which is poisoned.
/// - Memory that the call allocates. PyTorch's free blocks are all poisoned, and CuPy's and
///   malloc's as they are handed out. The case is wrong if it returns an unwritten element.
/// - An unnamed, reused buffer: two calls in a row return it, or any case writes it and a check
///   with no argument and no `outputs` refers to it. The case is wrong if the check depends on an
///   unwritten element.
/// Confirming an unwritten element takes up to five more calls.
class CallableCheck {
 public:
  /// `written` is shared by the cases of a run: it gathers the unnamed buffers that any one writes.
  CallableCheck(DeviceKind device, const Description& work, std::vector<ArrayView>& written,
                Judge judge, std::optional<Introspection> introspection,
                const std::vector<ArrayView>& outputs, std::vector<ArrayView> operands);

  /// As Workload::check_calls.
  Check run(const CheckedCalls& calls);

  /// What to call in place of that callable, or null.
  const Call* stand_in_for(int callable) const;

  bool saw_own_stream() const { return saw_own_stream_; }

 private:
  Check judge_calls(const CheckedCalls& calls);
  std::optional<std::string> ask_judge() const;
  void call_all_but_last(const CheckedCalls& calls) const;
  void call_on_poison(const CheckedCalls& calls, std::byte poison);
  std::vector<Output> unnamed(const std::vector<HeldArray>& arrays, bool to_write) const;
  void find_reused_buffers(const CheckedCalls& calls);
  void adopt_rivals_buffers();
  std::vector<Output> known_to_check() const;
  std::optional<std::string> check_reused_buffers(const CheckedCalls& calls);
  Checked depth() const;

  DeviceKind device_;
  int first_;  // of the callables that are run: all, or the last of some clones
  int last_;
  std::vector<ArrayView>& written_;
  Judge judge_;
  std::optional<Introspection> introspection_;
  std::vector<Output> outputs_;
  std::vector<ArrayView> named_;               // the outputs and the operands
  std::optional<std::vector<Output>> reused_;  // empty until the first run
  bool allocations_are_poisoned_ = true;
  bool is_running_ = false;
  bool saw_own_stream_ = false;
};

}  // namespace perclock::internal
