#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "bench/model/case.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// A graph would not do what plain calls do. The message says why, as a clause.
struct NotReplayable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// How a check makes its calls.
struct CheckedCalls {
  std::function<void(int copy)> make;  ///< sets up and makes one call, and waits for it
  bool fixed_count = false;            ///< their number must not depend on what they write
};

/// Something to measure, with its buffers allocated and filled. Workloads with equally many copies
/// may share buffers, outputs too, so a check must directly follow the call that it checks.
class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  virtual const Description& description() const = 0;

  /// One call on one copy of the buffers. On a GPU it only enqueues work.
  virtual void launch(Stream stream, int copy) = 0;

  /// Comes before each call, untimed, if the description says `has_setup`. It may wait for the GPU.
  virtual void set_up(Stream /*stream*/) {}

  /// Runs `launches`, which launch on another stream than the measured one, or capture a graph.
  /// Code that takes its stream and its memory from a framework must be told of both.
  virtual void redirected(Stream /*stream*/, bool /*capturing*/,
                          const std::function<void()>& launches) {
    launches();
  }

  /// How much of the memory that captured calls allocated has not been freed.
  virtual std::uint64_t captured_bytes_in_use() { return 0; }

  /// Device memory from the cache of the workload's framework, or null.
  virtual std::shared_ptr<void> borrow_memory(std::size_t /*bytes*/) { return nullptr; }

  /// Whether a checked call showed that its framework keeps a stream of its own, as JAX does.
  virtual bool keeps_own_stream() const { return false; }

  // The rest run outside timed windows, while the device is idle.

  /// Overwrites the outputs of every copy with values that no correct call leaves.
  virtual void poison_outputs() {}

  /// Compares what the last call on a copy wrote with an independent reference.
  virtual Check check_outputs(int /*copy*/) const { return {}; }

  /// Runs all of the workload's code on poisoned outputs, ending on `copy`, and checks them.
  /// The user's code has no reference, and needs more than the two steps above.
  virtual Check check_calls(int copy, const CheckedCalls& calls) {
    poison_outputs();
    calls.make(copy);
    return check_outputs(copy);
  }

  /// After timing: what each operand now holds, or nothing if calls cannot have changed them.
  virtual std::vector<OperandContents> reread_operands() { return {}; }
};

/// How many calls it takes to run all of a workload's code. The user's copies are callables of
/// their own, while perclock's are one code on other addresses.
inline int distinct_calls(const Description& work) {
  return work.user_buffers && !work.cloned ? work.copies : 1;
}

// A cold cache without flushing: each call works on the next copy of its buffers.

/// Each copy costs a node in a graph, so tiny workloads get no more than this, and a flush.
inline constexpr int max_copies = 2048;

/// How many copies a workload that touches `bytes` in a call should allocate.
int copies_for(std::uint64_t bytes, std::uint64_t cache_bytes, Cache cache);

/// The number nearest to `wanted`, and at most `most`, that divides `copies` or is a multiple of
/// it. Windows of that many calls tile the copies, so a few prepared windows rotate for ever.
int tiling_calls(double wanted, int copies, int most);

}  // namespace perclock::internal
