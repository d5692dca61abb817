#include "base/text.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "bench/model/wording.hpp"
#include "perclock/types.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

TEST(Units, ReadsWhatPeopleType) {
  EXPECT_DOUBLE_EQ(parse_seconds("0.3s"), 0.3);
  EXPECT_DOUBLE_EQ(parse_seconds(" 300 ms"), 0.3);
  EXPECT_DOUBLE_EQ(parse_seconds("1.5min"), 90);
  EXPECT_DOUBLE_EQ(parse_seconds("2"), 2);
  EXPECT_DOUBLE_EQ(parse_percent("0.5%"), 0.005);
  EXPECT_EQ(parse_bytes("1GB"), 1'000'000'000U);
  EXPECT_EQ(parse_bytes("32mib"), 33'554'432U);
  EXPECT_EQ(parse_bytes("1.5kB"), 1500U);
}

TEST(Units, RefusesWhatIsAmbiguousOrUnbounded) {
  for (const char* text : {"", "s", "nan", "inf", "1e999", "1,5s", "2 days", "1s2"}) {
    EXPECT_THAT(error_of([&] { parse_seconds(text); }), HasSubstr("expected a time")) << text;
  }
  EXPECT_THAT(error_of([] { parse_percent("0.5"); }), HasSubstr("such as 0.5%"));
  EXPECT_THAT(error_of([] { parse_bytes("-1"); }), HasSubstr("from 0 to"));
  EXPECT_THAT(error_of([] { parse_count("18446744073709551616", 0, 9); }), HasSubstr("0 to 9"));
}

TEST(Units, AnExactSizeReadsBack) {
  EXPECT_EQ(exact_bytes(33'554'432), "32MiB");
  expect_property([](std::uint32_t count, std::uint8_t shift) {
    const std::uint64_t bytes = std::uint64_t{count} << shift % 18U;
    RC_ASSERT(parse_bytes(exact_bytes(bytes)) == bytes);
  });
}

TEST(Units, KeepsFourDigitsAcrossAPrefix) {
  EXPECT_EQ(format_si(1.6741e-3, "s"), "1.674 ms");
  EXPECT_EQ(format_si(659.04e12, "FLOPS"), "659.0 TFLOPS");
  EXPECT_EQ(format_si(999.96e-6, "s"), "1.000 ms");
  EXPECT_EQ(format_si(12, ""), "12.00");
}

TEST(Wording, AGapReadsTheSameFromEitherSide) {
  EXPECT_EQ(speed_gap(1.25), "25.0% faster");
  EXPECT_EQ(speed_gap(0.8), "25.0% slower");
  EXPECT_EQ(speed_gap(0.125), "8.00× slower");
}

TEST(Names, SuggestsTheNearestAndIgnoresCase) {
  EXPECT_EQ(parse_name<DType>("type", "BF16"), DType::bf16);
  for (const auto& [typed, meant] : {std::pair{"bf61", "bf16"},
                                     {"fp16", "f16"},
                                     {"fp32", "f32"},
                                     {"bfloat16", "bf16"},
                                     {"i8", "int8"},
                                     {"fp8", "e4m3"},
                                     {"fp8_e4m3", "e4m3"}}) {
    EXPECT_EQ(nearest(typed, names(DType{})), meant);
  }
  EXPECT_EQ(nearest("./kernel.cu", names(DType{})), std::nullopt);
}

TEST(Printable, KeepsTextAndDisarmsControls) {
  EXPECT_EQ(printable("naïve µs 速"), "naïve µs 速");
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\xff"), "a\\x1b[2J\\x0a\\xc2\\x9b\\xff");
  expect_property([](const std::string& text) {
    RC_ASSERT(std::ranges::none_of(printable(text),
                                   [](unsigned char c) { return c < 0x20 || c == 0x7F; }));
  });
}

}  // namespace
}  // namespace perclock::internal
