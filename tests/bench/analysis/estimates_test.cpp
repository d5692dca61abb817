#include "bench/analysis/analyse.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/peaks.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

DeviceInfo card(const std::string& name, int compute_capability, int sms) {
  return {.kind = DeviceKind::cuda,
          .name = name,
          .compute_capability = compute_capability,
          .sm_count = sms};
}

TEST(Verdict, NeedsTheWholeIntervalBeyondOrInsideTheMargin) {
  EXPECT_EQ(verdict_of({1.02, 1.006, 1.03}, 0.005), Verdict::faster);
  EXPECT_EQ(verdict_of({1.02, 1.004, 1.03}, 0.005), Verdict::unresolved);
  EXPECT_EQ(verdict_of({1.003, 1.002, 1.004}, 0.005), Verdict::same);
  EXPECT_EQ(verdict_of({1.0, 0.99, 1.004}, 0.005), Verdict::unresolved);
  EXPECT_EQ(verdict_of({0.98, 0.97, 0.994}, 0.005), Verdict::slower);
}

TEST(Measurement, FollowsFromTheWindowsByHand) {
  Recording recording{.environment = {.device = card("NVIDIA H200", 90, 100)}};
  recording.regimes = {{Regime::interleaved}};
  recording.cases = {{.name = "a",
                      .description = {.flops = 2.048e10,
                                      .arithmetic = Arithmetic{DType::bf16, DType::f32},
                                      .bytes = 3'000'000},
                      .stamp_cost_s = 10e-6}};
  // Ten calls of 100 µs and a stamp, at 1 GHz. The warm-up is slow, and must not count.
  recording.windows = {{.phase = Phase::warmup, .calls = 10, .timing = {0, 9e-3, 9e6}}};
  for (int block = 0; block < 4; ++block) {
    recording.windows.push_back(
        {.block = block, .calls = 10, .timing = {1.0 + block, 1.01e-3, 1.01e6}});
  }

  const Measurement m = analyse(recording).measurements.at(0);
  EXPECT_NEAR(m.time_s->value, 100e-6, 1e-15);
  EXPECT_NEAR(m.cycles->value, 100'000, 1e-6);
  EXPECT_NEAR(m.clock_hz->value, 1e9, 1e-2);
  EXPECT_NEAR(m.flops_per_s->value, 204.8e12, 1e3);
  EXPECT_NEAR(m.bytes_per_s->value, 30e9, 1);
  EXPECT_NEAR(m.efficiency->value, 0.5, 1e-12);  // of 100 SMs × 4,096 × 100,000 cycles
  EXPECT_FALSE(m.energy_j);
}

TEST(NominalPeak, ReproducesDatasheetRatesAtTheBoostClock) {
  struct Sheet {
    DeviceInfo device;
    double boost_ghz;
    Arithmetic arithmetic;
    double tflops;
  };
  const Arithmetic bf16{DType::bf16, DType::f32};
  const DeviceInfo a100 = card("NVIDIA A100-SXM4-80GB", 80, 108);
  const DeviceInfo h100 = card("NVIDIA H100 80GB HBM3", 90, 132);
  const DeviceInfo rtx3090 = card("NVIDIA GeForce RTX 3090", 86, 82);
  const DeviceInfo rtx4090 = card("NVIDIA GeForce RTX 4090", 89, 128);
  for (const Sheet& sheet : std::vector<Sheet>{
           {a100, 1.41, bf16, 312},
           {a100, 1.41, {DType::f64, DType::f64}, 19.5},
           {a100, 1.41, {DType::int8, DType::int32}, 624},
           {rtx3090, 1.695, {DType::f16, DType::f16}, 142},
           {rtx3090, 1.695, {DType::f16, DType::f32}, 71},
           {rtx3090, 1.695, {DType::f32, DType::f32}, 35.6},
           {card("NVIDIA A40", 86, 84), 1.74, bf16, 149.7},
           {rtx4090, 2.52, bf16, 165.2},
           {rtx4090, 2.52, {DType::e4m3, DType::f32}, 330.3},
           {card("NVIDIA L40S", 89, 142), 2.52, bf16, 362},
           {h100, 1.83, bf16, 989.4},
           {h100, 1.83, {DType::tf32, DType::f32}, 494.7},
           {h100, 1.83, {DType::e4m3, DType::f32}, 1978.9},
           {h100, 1.98, {DType::f64, DType::f64}, 66.9},
           {card("NVIDIA B200", 100, 148), 1.86, bf16, 2250},
           {card("NVIDIA GeForce RTX 5090", 120, 170), 2.407, bf16, 209.5},
           // Half of the 3352 sparse FP4 TOPS, and half of that for block-scaled FP8.
           {card("NVIDIA GeForce RTX 5090", 120, 170), 2.407, {DType::e2m1, DType::f32}, 1676},
           {card("NVIDIA GeForce RTX 5090", 120, 170), 2.407, {DType::e4m3, DType::f32}, 838},
           // GB300 has 2.5 PFLOPS of BF16 and 15 of FP4, at one clock.
           {card("NVIDIA GB300", 103, 160), 1.907, bf16, 2500},
           {card("NVIDIA GB300", 103, 160), 1.907, {DType::e2m1, DType::f32}, 15000},
           {card("NVIDIA GB10", 121, 48), 2.525, {DType::e2m1, DType::f32}, 500},
       }) {
    const Known<Peak> peak = nominal_peak(sheet.device, sheet.arithmetic);
    ASSERT_TRUE(peak) << sheet.device.name;
    EXPECT_NEAR(
        peak->flop_per_clk_sm * *sheet.device.sm_count * sheet.boost_ghz / 1e3 / sheet.tflops, 1,
        0.015)
        << sheet.device.name << ", " << peak->source;
  }
}

TEST(NominalPeak, IsUnknownForACardOrATypeThatTheTableLacks) {
  const Arithmetic bf16{DType::bf16, DType::f32};
  EXPECT_FALSE(nominal_peak(card("NVIDIA H20", 90, 78), bf16));
  EXPECT_FALSE(nominal_peak(card("NVIDIA L40", 89, 142), bf16));
  EXPECT_FALSE(nominal_peak(card("NVIDIA GeForce RTX 9090", 150, 300), bf16));
  EXPECT_FALSE(nominal_peak(card("NVIDIA A100-PCIE-40GB", 80, 108), {DType::e4m3, DType::f32}));
  EXPECT_FALSE(nominal_peak({.name = "A CPU"}, bf16));
  EXPECT_FALSE(nominal_peak(card("NVIDIA GeForce RTX 5090 D", 120, 170), bf16));
  EXPECT_FALSE(nominal_peak(card("NVIDIA GeForce RTX 5090 D v2", 120, 170), bf16));
  EXPECT_TRUE(nominal_peak(card("NVIDIA GeForce RTX 4090 D", 89, 114), bf16));
}

TEST(UsualGemm, IsLongEnoughToTimeAndShortEnoughToInterleaveOnAnyCard) {
  struct Sheet {
    DeviceInfo device;
    double bf16_tflops;
  };
  for (const auto& [device, tflops] : std::vector<Sheet>{
           {card("NVIDIA H100 80GB HBM3", 90, 132), 989},
           {card("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 90, 16), 120},
           {card("NVIDIA H20", 90, 78), 148},
           {card("NVIDIA B200", 100, 148), 2250},
           {card("NVIDIA A100-SXM4-80GB", 80, 108), 312},
           {card("NVIDIA GeForce RTX 3060", 86, 28), 25.5},
           {card("NVIDIA GeForce RTX 4070", 89, 46), 58.3},
           {card("NVIDIA GeForce RTX 4090", 89, 128), 165},
           {card("NVIDIA GeForce RTX 5090", 120, 170), 209.5},
       }) {
    const double call_s = 2 * std::pow(usual_gemm_size(device), 3) / (tflops * 1e12);
    EXPECT_GT(call_s, 0.3e-3) << device.name;
    EXPECT_LT(call_s, 2.5e-3) << device.name;  // so under 5 ms at half of the published rate
  }
  EXPECT_EQ(usual_gemm_size(card("NVIDIA H200", 90, 132)), 8192);
}

}  // namespace
}  // namespace perclock::internal
