#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "support/fake_gpu.hpp"

namespace perclock::internal {

struct TracedCall {
  double time_s = 0;
  double cycles = 0;
};

/// One GEMM called 3,000 times from idle on a real card: "h100" or "h200".
std::vector<TracedCall> load_trace(const std::string& card);

/// Gives each call, of whichever kernel, the next row of a trace. A trace lasts five seconds, so
/// after its end its last three, which are whole periods, repeat.
class TraceGpu final : public FakeGpu {
 public:
  TraceGpu(std::vector<TracedCall> trace, std::size_t first_row);

 private:
  double execute(const KernelModel& kernel, int calls) override;

  std::vector<TracedCall> trace_;
  std::size_t row_;
  std::size_t loop_row_;
};

}  // namespace perclock::internal
