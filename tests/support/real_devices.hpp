#pragma once

#include <memory>
#include <string>

#include "bench/run/device_choice.hpp"
#include "bench/workloads/catalog.hpp"
#include "support/expect.hpp"

namespace perclock::internal {

/// A test on a real device. For "cuda" it skips, visibly, where there is no GPU.
class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const DeviceChoice choice = parse_device(GetParam());
    if (choice.gpu && !count_gpus()) GTEST_SKIP() << "no GPU: " << count_gpus().reason();
    device_ = open_device(choice);
  }

  bool on_gpu() const { return device_->info().kind == DeviceKind::cuda; }

  std::unique_ptr<Workload> build(const std::string& text,
                                  const Settings& settings = {.cache = Cache::warm}) const {
    BufferPool pool(device_->info(), settings);
    return build_workload(read_recipe(text, device_->info().kind), pool);
  }

  /// Poisons, makes one call, and checks it.
  Check run_once(Workload& workload) const {
    workload.poison_outputs();
    device_->run_once(workload, 0);
    return workload.check_outputs(0);
  }

  std::unique_ptr<Device> device_;
};

inline std::string device_label(const testing::TestParamInfo<const char*>& info) {
  return info.param;
}

}  // namespace perclock::internal
