#include <cmath>
#include <span>

#include "bench/analysis/analyse.hpp"
#include "bench/workloads/operands/scanner.hpp"
#include "support/real_devices.hpp"
#include "support/runs.hpp"

namespace perclock::internal {
namespace {

template <class T>
OperandContents scan(DType dtype, const std::vector<T>& elements) {
  OperandScanner scanner(dtype);
  const auto bytes = std::as_bytes(std::span(elements));
  scanner.add(bytes.first(sizeof(T)));
  scanner.add(bytes.subspan(sizeof(T)));
  return scanner.contents();
}

TEST(Scanner, ReportsWhatABufferHolds) {
  const OperandContents held =
      scan(DType::f32, std::vector{0.0F, -0.0F, 3.0F, 3.0F, 9.0F, NAN, INFINITY, 1e-40F});
  EXPECT_EQ(held.elements, 8U);
  EXPECT_EQ(held.zero_share, 0.25);
  EXPECT_EQ(held.nan_share, 0.125);
  EXPECT_EQ(held.denormal_share, 0.125);
  EXPECT_EQ(held.distinct_values, 7);
  EXPECT_NEAR(held.mean.value_or(0), 2.5, 1e-12);
  EXPECT_NEAR(held.spread.value_or(0), std::sqrt(99.0 / 6 - 6.25), 1e-12);
}

TEST(Scanner, GivesNoMeanOfNansAndCountsEntropyByBit) {
  EXPECT_FALSE(scan(DType::bf16, std::vector<std::uint16_t>(4, 0xFFFF)).mean);
  // Two of the eight bits are fair coins.
  EXPECT_DOUBLE_EQ(scan(DType::int8, std::vector<std::uint8_t>{0, 1, 2, 3}).bit_entropy, 0.25);
}

TEST(Scanner, FingerprintsAsXxhsumDoes) {
  // printf abc | xxhsum -H3
  EXPECT_EQ(scan(DType::int8, std::vector{'a', 'b', 'c'}).fingerprint, "78af5f94892f3950");
}

class Operands : public OnDevice {
 protected:
  Description describe(const std::string& keys, std::uint64_t seed = 0) const {
    return build("read,bytes=800kB," + keys, {.cache = Cache::warm, .seed = seed})->description();
  }
  OperandContents held(const std::string& keys, std::uint64_t seed = 0) const {
    return describe(keys, seed).operands.at(0).contents;
  }
  std::vector<std::string> findings(const std::string& baseline,
                                    const std::string& candidate) const {
    return finding_codes(
        analyse({.cases = {{"a", describe(baseline, 1)}, {"b", describe(candidate, 2)}}}));
  }
};
INSTANTIATE_TEST_SUITE_P(Real, Operands, testing::Values("host", "cuda"), device_label);

TEST_P(Operands, HaveTheMomentsOfTheirDistributions) {
  struct Moments {
    const char* kind;
    double mean;
    double spread;
    double zero_share;
  };
  for (const std::string dtype : {"bf16", "f16", "tf32", "f32", "f64"}) {
    for (const auto& [kind, mean, spread, zero_share] :
         {Moments{"normal", 0, 1, 0},
          {"uniform", 0, std::sqrt(1.0 / 3), 0},
          {"sign", 0, 1, 0},
          {"integers", 0, std::sqrt(60.0 / 9), 1.0 / 9},
          {"constant", 1, 0, 0},
          {"zeros", 0, 0, 1},
          {"zeros:0.9", 0, std::sqrt(0.1), 0.9}}) {
      SCOPED_TRACE(dtype + " " + kind);
      const OperandContents contents = held("dtype=" + dtype + ",operands=" + kind);
      EXPECT_NEAR(contents.mean.value_or(NAN), mean, 0.015 * spread);
      EXPECT_NEAR(contents.spread.value_or(NAN), spread, 0.03 * spread);
      EXPECT_NEAR(contents.zero_share, zero_share, 0.005);
    }
  }
}

TEST_P(Operands, AreScaledToFillAQuantizedType) {
  EXPECT_NEAR(held("dtype=e4m3").spread.value_or(0), 448.0 / 5, 1);
  EXPECT_NEAR(held("dtype=int8").spread.value_or(0), 127.0 / 5, 0.2);
  EXPECT_EQ(held("dtype=int8,operands=uniform").distinct_values, 255);
  EXPECT_EQ(held("dtype=e4m3,operands=constant").mean, 448);
}

TEST_P(Operands, CodesAreFiniteAndBusyAndDenormalsAreAllDenormal) {
  for (const std::string dtype : {"bf16", "f16", "f32", "f64", "e4m3", "int8"}) {
    const OperandContents codes = held("operands=codes,dtype=" + dtype);
    EXPECT_EQ(codes.nan_share, 0) << dtype;
    EXPECT_GT(codes.bit_entropy, 0.95) << dtype;
    if (dtype == "int8") continue;
    EXPECT_EQ(held("operands=denormal,dtype=" + dtype).denormal_share, 1) << dtype;
  }
}

TEST_P(Operands, FollowTheSeedAndDifferBetweenAAndB) {
  EXPECT_EQ(held("dtype=f32", 5).fingerprint, held("dtype=f32", 5).fingerprint);
  EXPECT_NE(held("dtype=f32", 5).fingerprint, held("dtype=f32", 6).fingerprint);
  const Description gemm = build("gemm,dtype=f32,shape=64")->description();
  EXPECT_NE(gemm.operands[0].contents.fingerprint, gemm.operands[1].contents.fingerprint);
}

TEST_P(Operands, AreNamedWhenTheyDifferOrAreDegenerateAndOnlyThen) {
  EXPECT_THAT(findings("dtype=bf16", "dtype=bf16"), IsEmpty());
  EXPECT_THAT(findings("dtype=bf16", "dtype=e4m3"), IsEmpty());
  EXPECT_THAT(findings("dtype=bf16", "dtype=int8"), IsEmpty());
  for (const std::string kind : {"uniform", "codes", "zeros:0.25", "zeros:0.9"}) {
    EXPECT_THAT(findings("dtype=bf16", "dtype=bf16,operands=" + kind),
                ElementsAre("operands_differ"))
        << kind;
  }
  for (const std::string kind : {"sign", "integers", "constant", "zeros", "denormal"}) {
    EXPECT_THAT(findings("dtype=bf16", "dtype=bf16,operands=" + kind),
                ElementsAre("operands_differ", "degenerate_operands"))
        << kind;
  }
}

}  // namespace
}  // namespace perclock::internal
