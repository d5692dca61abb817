#include "bench/workloads/user/callable_check.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {

Check check_by_user(std::optional<std::string> fault, Checked depth) {
  return {.elements = 1, .wrong = fault ? 1 : 0, .first_wrong = std::move(fault), .depth = depth};
}

CallableCheck::CallableCheck(DeviceKind device, const Description& work,
                             std::vector<ArrayView>& written, Judge judge,
                             std::optional<Introspection> introspection,
                             const std::vector<ArrayView>& outputs, std::vector<ArrayView> operands)
    : device_(device),
      first_(work.copies - distinct_calls(work)),
      last_(work.copies - 1),
      written_(written),
      judge_(std::move(judge)),
      introspection_(std::move(introspection)),
      named_(std::move(operands)) {
  for (const ArrayView& view : outputs) {
    outputs_.push_back({formatted("output {}", outputs_.size() + 1), view});
    named_.push_back(view);
  }
}

Check CallableCheck::run(const CheckedCalls& calls) {
  is_running_ = true;
  const std::shared_ptr<void> stop(nullptr, [&](void* /*none*/) { is_running_ = false; });
  Check check;
  if (judge_ || !outputs_.empty()) {
    check = judge_calls(calls);
  } else {
    call_all_but_last(calls);
    calls.make(last_);
  }
  if (!introspection_ || !introspection_->remarks) return check;
  ResultRemarks remarks = introspection_->remarks();
  saw_own_stream_ = remarks.own_stream;
  check.difference = std::move(remarks.difference);
  check.largest_error = remarks.largest_error;
  check.tolerance = remarks.tolerance;
  return check;
}

Check CallableCheck::judge_calls(const CheckedCalls& calls) {
  std::optional<std::string> fault;
  const auto note = [&](const std::optional<std::string>& found) {
    if (!fault) fault = found;
  };

  // Only a first call shows what the callable returns, and gives its allocator blocks to poison.
  if (introspection_ && !reused_) {
    call_on_poison(calls, usual_poison);
    note(ask_judge());
    find_reused_buffers(calls);
  }
  adopt_rivals_buffers();
  note(check_reused_buffers(calls));
  const auto call = [&](std::byte poison) {
    call_on_poison(calls, poison);
    if (poison == usual_poison) note(ask_judge());
    std::vector<Output> searched = outputs_;
    if (introspection_) {
      for (Output& each : unnamed(introspection_->returned(), /*to_write=*/false))
        searched.push_back(std::move(each));
    }
    return searched;
  };
  note(find_unwritten(call, calls.fixed_count));
  return check_by_user(fault, depth());
}

const Call* CallableCheck::stand_in_for(int callable) const {
  return is_running_ && introspection_ && callable == last_ ? &introspection_->call_and_keep
                                                            : nullptr;
}

std::optional<std::string> CallableCheck::ask_judge() const {
  return judge_ ? judge_() : std::nullopt;
}

void CallableCheck::call_all_but_last(const CheckedCalls& calls) const {
  for (int copy = first_; copy < last_; ++copy) calls.make(copy);
}

void CallableCheck::call_on_poison(const CheckedCalls& calls, std::byte poison) {
  for (const Output& output : outputs_) output.view.fill(poison);
  call_all_but_last(calls);
  std::optional<PoisonedHeap> heap;
  if (device_ == DeviceKind::host) heap.emplace(poison);
  if (introspection_) allocations_are_poisoned_ = introspection_->poison_free_memory(poison);
  calls.make(last_);
}

// Each piece of memory once.
std::vector<Output> CallableCheck::unnamed(const std::vector<HeldArray>& arrays,
                                           bool to_write) const {
  std::vector<Output> found;
  for (const auto& [array, owner, is_writable] : arrays) {
    const ArrayView view(device_, array);
    const auto overlaps = [&](const ArrayView& other) { return view.overlaps(other); };
    if (std::ranges::any_of(named_, overlaps) || (to_write && !is_writable)) continue;
    if (std::ranges::count(found, view, &Output::view) == 0)
      found.push_back({array.name, view, owner});
  }
  return found;
}

// Nothing, if something else tells where the check looks.
std::vector<Output> CallableCheck::known_to_check() const {
  if (!judge_ || !introspection_ || !outputs_.empty() || introspection_->check_takes_result)
    return {};
  std::vector<Output> known = unnamed(introspection_->known_to_check(), /*to_write=*/true);
  // The last bits of an index matter.
  std::erase_if(known, [](const Output& each) { return is_integer(each.view.dtype()); });
  return known;
}

// They are what two calls in a row both return; and, if nothing tells where the check looks, those
// of its arrays that a call writes.
void CallableCheck::find_reused_buffers(const CheckedCalls& calls) {
  reused_.emplace();
  if (!judge_ || !introspection_) return;
  const std::vector<Output> first = unnamed(introspection_->returned(), /*to_write=*/true);
  std::vector<Output> known = known_to_check();
  if (first.empty() && known.empty()) return;

  reused_ = written_by([&] { calls.make(last_); }, std::move(known));
  for (Output& again : unnamed(introspection_->returned(), /*to_write=*/true)) {
    if (std::ranges::count(first, again.view, &Output::view) > 0 &&
        std::ranges::count(*reused_, again.view, &Output::view) == 0) {
      reused_->push_back(std::move(again));
    }
  }
  for (const Output& each : *reused_) written_.push_back(each.view);
}

// If a call writes none of its check's arrays, the check may be passing on another case's output.
void CallableCheck::adopt_rivals_buffers() {
  if (!reused_ || !reused_->empty()) return;
  for (Output& each : known_to_check()) {
    if (std::ranges::count(written_, each.view) > 0) reused_->push_back(std::move(each));
  }
}

// Such a buffer may be an input too, or be updated in part by design. So it gets its contents back,
// and the call is wrong only if the check depends on elements that it does not write.
std::optional<std::string> CallableCheck::check_reused_buffers(const CheckedCalls& calls) {
  if (!reused_ || reused_->empty()) return std::nullopt;
  const std::vector<Output>& reused = *reused_;
  const auto call = [&](std::byte poison) {
    for (const Output& each : reused) each.view.fill(poison);
    call_on_poison(calls, poison);
    return reused;
  };
  std::optional<std::string> fault;
  preserving(reused, [&] {
    const std::optional<std::string> unwritten = find_unwritten(call, calls.fixed_count);
    if (!unwritten || !ask_judge()) return;
    fault = *unwritten +
            ", and the check passes only on what an earlier call left there (if that " +
            "array is an input, name it in operands)";
  });
  return fault;
}

Checked CallableCheck::depth() const {
  if (!judge_) return Checked::written;
  const bool sees_result = introspection_ && introspection_->check_takes_result;
  const bool is_poisoned =
      sees_result ? allocations_are_poisoned_ : !outputs_.empty() || (reused_ && !reused_->empty());
  return is_poisoned ? Checked::values : Checked::unpoisoned;
}

}  // namespace perclock::internal
