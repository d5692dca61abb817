#include "bench/analysis/peaks.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <string_view>

#include "base/format.hpp"
#include "base/text.hpp"

namespace perclock::internal {
namespace {

constexpr auto columns = std::to_array<Arithmetic>({{DType::f16, DType::f16},
                                                    {DType::f16, DType::f32},
                                                    {DType::bf16, DType::f32},
                                                    {DType::tf32, DType::f32},
                                                    {DType::f32, DType::f32},
                                                    {DType::f64, DType::f64},
                                                    {DType::e4m3, DType::f16},
                                                    {DType::e4m3, DType::f32},
                                                    {DType::int8, DType::int32},
                                                    {DType::e2m1, DType::f32}});

struct Family {
  std::string_view name;
  int compute_capability;
  std::string_view cards;  // words of a card's name, with | between alternatives
  std::array<int, columns.size()> flop_per_clk_sm;
};

constexpr int none = 0;

// Each figure is a published dense rate over SMs × boost clock, which gives a power of two. GeForce
// cards run at half rate when they accumulate in f32, except in Blackwell's block-scaled
// instruction, which a plain FP8 GEMM can use. Cut-down parts (H20, H800, L40, RTX 5090 D) are left
// out. NVIDIA publishes only GB10's FP4 rate; its BF16 and FP8 GEMMs have been measured at over 80%
// of these.
// clang-format off
constexpr auto families = std::to_array<Family>({
    //                           f16/f16 f16  bf16  tf32  f32  f64  e4m3/f16 e4m3  int8   e2m1
    {"Ampere data-centre", 80, "A100|A800|A30",
                                {2048, 2048, 2048, 1024, 128, 128,  none,  none,  4096,  none}},
    {"Ampere GeForce", 86, "GeForce",
                                {1024,  512,  512,  256, 256,   4,  none,  none,  2048,  none}},
    {"Ampere professional", 86, "A10|A40|RTX A4000|RTX A4500|RTX A5000|RTX A5500|RTX A6000",
                                {1024, 1024, 1024,  512, 256,   4,  none,  none,  2048,  none}},
    {"Ada GeForce", 89, "GeForce",
                                {1024,  512,  512,  256, 256,   4,  2048,  1024,  2048,  none}},
    {"Ada professional", 89, "L4|L40S|Ada Generation",
                                {1024, 1024, 1024,  512, 256,   4,  2048,  2048,  2048,  none}},
    {"Hopper", 90, "H100|H200|GH200",
                                {4096, 4096, 4096, 2048, 256, 256,  8192,  8192,  8192,  none}},
    {"Blackwell data-centre", 100, "B100|B200|GB200",
                                {8192, 8192, 8192, 4096, 256, 128, 16384, 16384, 16384, 32768}},
    {"Blackwell Ultra", 103, "B300|GB300",
                                {8192, 8192, 8192, 4096, 256, none, 16384, 16384, none, 49152}},
    {"Blackwell GeForce", 120, "GeForce",
                                {1024,  512,  512,  256, 256,   4,  2048,  2048,  2048,  4096}},
    {"Blackwell professional", 120, "RTX PRO",
                                {1024, 1024, 1024,  512, 256,   4,  2048,  2048,  2048,  4096}},
    {"GB10", 121, "GB10",
                                {1024, 1024, 1024, none, 256, none, 2048,  2048,  none,  4096}},
});
// clang-format on

// Its family's words are in its name, but its tensor cores are throttled.
constexpr std::string_view throttled_cards = "5090 D|5090D";

// Whole words only: an H20 is no H200, and an L40 no L4.
bool names_card(std::string_view cards, std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  return std::ranges::any_of(split(cards, '|'), [&](std::string_view words) {
    return formatted(" {} ", name).find(formatted(" {} ", words)) != std::string::npos;
  });
}

}  // namespace

Known<Peak> nominal_peak(const DeviceInfo& device, Arithmetic arithmetic) {
  const auto* const family = std::ranges::find_if(families, [&](const Family& each) {
    return device.compute_capability.optional() == each.compute_capability &&
           names_card(each.cards, device.name) && !names_card(throttled_cards, device.name);
  });
  if (family == families.end()) return Unknown{"no nominal peak is known for " + device.name};

  const std::string what = formatted("{} with {} accumulation on {}", name_of(arithmetic.dtype),
                                     name_of(arithmetic.accumulate), family->name);
  // The two 8-bit floats share their rates, as the two 8-bit integers do.
  if (arithmetic.dtype == DType::e5m2) arithmetic.dtype = DType::e4m3;
  if (arithmetic.dtype == DType::uint8) arithmetic.dtype = DType::int8;
  const auto* const column = std::ranges::find(columns, arithmetic);
  const int rate =
      column == columns.end() ? none : family->flop_per_clk_sm.at(column - columns.begin());
  if (rate == none) return Unknown{"no nominal peak is known for " + what};
  return Peak{static_cast<double>(rate), "nominal, for " + what};
}

Known<Peak> highest_peak(const DeviceInfo& device) {
  Known<Peak> highest = nominal_peak(device, columns.front());
  for (const Arithmetic& arithmetic : columns) {
    const Known<Peak> peak = nominal_peak(device, arithmetic);
    if (arithmetic.dtype == DType::e2m1) continue;  // rare enough to be worth a warning
    if (peak && peak->flop_per_clk_sm > highest->flop_per_clk_sm) highest = peak;
  }
  return highest;
}

int usual_gemm_size(const DeviceInfo& device) {
  constexpr double most_cycles = 3e6;  // well under longest_shared_call_s, at any sustained clock
  constexpr double slowest_rate = 512;
  constexpr int step = 1024;
  const Known<Peak> peak = nominal_peak(device, {DType::bf16, DType::f32});
  const double flop_per_clk = *device.sm_count * (peak ? peak->flop_per_clk_sm : slowest_rate);
  const auto steps = static_cast<int>(std::cbrt(most_cycles * flop_per_clk / 2) / step);
  return step * std::clamp(steps, 1, 8);
}

Known<Peak> peak_for(const Recording& recording, Arithmetic arithmetic) {
  const auto& measured = recording.measured_peaks;
  const auto found = std::ranges::find(measured, arithmetic, &MeasuredPeak::arithmetic);
  if (found == measured.end()) return nominal_peak(recording.environment.device, arithmetic);
  return Peak{found->flop_per_clk_sm, "measured, with " + found->probe};
}

}  // namespace perclock::internal
