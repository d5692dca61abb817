#include "support/trace_gpu.hpp"

#include <fstream>
#include <stdexcept>
#include <utility>

namespace perclock::internal {

std::vector<TracedCall> load_trace(const std::string& card) {
  std::ifstream file("tests/fixtures/" + card + "_from_idle.csv");
  std::string line;
  if (!std::getline(file, line)) throw std::runtime_error("run the tests from the project's root");
  std::vector<TracedCall> trace;
  while (std::getline(file, line)) {
    trace.push_back({std::stod(line) * 1e-9, std::stod(line.substr(line.find(',') + 1))});
  }
  return trace;
}

TraceGpu::TraceGpu(std::vector<TracedCall> trace, std::size_t first_row)
    : trace_(std::move(trace)), row_(first_row), loop_row_(trace_.size()) {
  for (double looped_s = 0; looped_s < 3;) looped_s += trace_[--loop_row_].time_s;
}

double TraceGpu::execute(const KernelModel& /*kernel*/, int calls) {
  double cycles = 0;
  for (int call = 0; call < calls; ++call) {
    now_s_ += trace_[row_].time_s;
    cycles += trace_[row_].cycles;
    if (++row_ == trace_.size()) row_ = loop_row_;
  }
  return cycles;
}

}  // namespace perclock::internal
