#include "tools/judge/call_timer.hpp"

namespace perclock::internal {
namespace {

class OneCall final : public Workload {
 public:
  explicit OneCall(std::function<void()> call) : call_(std::move(call)) { description_.copies = 1; }

  const Description& description() const override { return description_; }
  void launch(Stream /*stream*/, int /*copy*/) override { call_(); }

 private:
  std::function<void()> call_;
  Description description_;
};

}  // namespace

CallTimer::CallTimer(bool on_gpu) {
  if (on_gpu) queue_.emplace(stream_.emplace(Stream{}), stopwatch_);
}

Timing CallTimer::time(const std::function<void()>& call, const std::function<void()>& after,
                       std::optional<double> blocking_timeout_s) {
  if (!queue_) {
    const double start_s = stopwatch_.seconds();
    call();
    const double elapsed_s = stopwatch_.seconds() - start_s;
    after();
    return {.start_s = start_s, .elapsed_s = elapsed_s, .host_s = elapsed_s};
  }
  OneCall workload(call);
  WindowPlan plan{.workload = &workload, .flush = true};
  if (blocking_timeout_s) {
    plan.launch = Launch::gated;
    plan.timed = Timed::device;
    plan.blocking_timeout_s = *blocking_timeout_s;
  }
  queue_->prepare(plan)();
  after();
  wait_for_device();
  return queue_->collect().at(0);
}

}  // namespace perclock::internal
