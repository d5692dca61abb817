#include "base/format.hpp"
#include "support/real_devices.hpp"

namespace perclock::internal {
namespace {

class LosslessWorkload : public OnDevice {};

TEST_P(LosslessWorkload, PassesItsCheck) {
  // The last two are unpacked in two parts.
  for (const char* const keys :
       {"shape=3x1024x1040", "shape=16x1000x1041,dtype=e4m3",
        "shape=8x512x512,dtype=e4m3,variant=plain", "shape=1x512x512,operands=codes",
        "shape=300x3000x2048", "shape=40x3000x2048,dtype=e4m3,variant=mma",
        "shape=17x66001x4096,variant=expand",
        "shape=17x66001x4096,dtype=e4m3,b=zeros:0.5,variant=expand"}) {
    const Check check = run_once(*build(formatted("lossless,{}", keys)));
    EXPECT_GE(check.elements, 16) << keys;
    EXPECT_EQ(check.first_wrong, std::nullopt) << keys;
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, LosslessWorkload, testing::Values("cuda"), device_label);

}  // namespace
}  // namespace perclock::internal
