#pragma once

#include <memory>
#include <vector>

#include "bench/device/workload.hpp"

namespace perclock::internal {

/// How a kernel behaves on a simulated GPU. The defaults are those of a hot BF16 8192³ GEMM.
struct KernelModel {
  double cycles = 2.2e6;
  double memory_s = 0;  ///< a call takes at least this long, whatever the clock
  double draw = 1;      ///< its power at a given clock, relative to that GEMM's

  double slow_share = 0;  ///< of its windows, which take 4% more cycles, as on one H200

  double cold_cycles = 0;  ///< more for a call straight after a flush
  double host_s = 10e-6;   ///< what the host spends in a call that is not replayed
  bool waits = false;      ///< a call waits for the GPU
  bool escapes = false;    ///< its work goes to another stream
  bool capturable = true;
  int launches = 1;             ///< as a capture counts them
  int failing_capture = 0;      ///< which capture of a window fails, counted from 1
  int waits_every = 0;          ///< one plain call in so many waits for the GPU
  double side_cycles = 0;       ///< of work on a side stream, which only the whole device shows
  double replayed_share = 1;    ///< of its cycles that a graph holds
  double overlapped_share = 1;  ///< of its cycles that a call adds to the one just before it
  double read_s = 0;            ///< how long DRAM takes to read what it reads, if that fits in L2
  double write_s = 0;           ///< the same for what it writes, which stays in L2 until evicted
  const char* kernel = "fake_kernel";  ///< null if it launches none
  double setup_s = 0;                  ///< how long the GPU idles for each set-up
};

/// The draw at which a kernel holds `ratio` times the GEMM's clock: power goes with clock cubed.
constexpr double draw_for_clock_ratio(double ratio) { return 1 / (ratio * ratio * ratio); }

class FakeKernel : public Workload {
 public:
  static constexpr int flush = -1;
  static constexpr int setup = -2;

  explicit FakeKernel(KernelModel behaviour = {}, Description about = {.workload = "fake"})
      : model(behaviour), description_(std::move(about)) {}

  const Description& description() const override { return description_; }

  void launch(Stream /*stream*/, int copy) override {
    history->push_back(copy);
    if (history->size() <= calls_before_it_stops_writing) poisoned_ = false;
  }

  void set_up(Stream /*stream*/) override {
    if (description_.has_setup) history->push_back(setup);
  }

  void poison_outputs() override { poisoned_ = true; }

  Check check_outputs(int /*copy*/) const override {
    if (poisoned_) return {.elements = 1, .wrong = 1, .first_wrong = "the poison is still there"};
    return {.elements = 1, .depth = Checked::values};
  }

  KernelModel model;
  int plain_calls = 0;
  std::size_t calls_before_it_stops_writing = SIZE_MAX;

  /// The copy of each call, and each flush and set-up. Kernels that share buffers share this.
  std::shared_ptr<std::vector<int>> history = std::make_shared<std::vector<int>>();

 private:
  Description description_;
  bool poisoned_ = false;
};

}  // namespace perclock::internal
