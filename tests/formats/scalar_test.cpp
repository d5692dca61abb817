#include "formats/scalar.hpp"

#include "support/expect.hpp"

namespace perclock::internal {
namespace {

TEST(Scalar, DecodesEveryFiniteCodeAsItsFieldsDefineAndEncodesItBack) {
  for (const DType dtype : {DType::e4m3, DType::f16, DType::bf16}) {
    const auto [bits, exponent_bits, mantissa_bits] = format_of(dtype);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    for (std::uint32_t code = 0; code < 1U << bits; ++code) {
      const int mantissa = static_cast<int>(code % (1U << mantissa_bits));
      const int exponent = static_cast<int>((code >> mantissa_bits) % (1U << exponent_bits));
      // e4m3 has no infinity, and one NaN for each sign.
      const bool top = exponent == (1 << exponent_bits) - 1;
      if (top && (dtype != DType::e4m3 || mantissa == 7)) {
        ASSERT_FALSE(std::isfinite(decode(dtype, code)));
        continue;
      }
      const double magnitude = std::ldexp(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0),
                                          std::max(exponent, 1) - bias - mantissa_bits);
      const double value = code >> (bits - 1) == 1 ? -magnitude : magnitude;
      ASSERT_EQ(decode(dtype, code), value);
      ASSERT_EQ(encode(dtype, value), code);
    }
  }
}

TEST(Scalar, RoundsTiesToEvenAndSaturatesQuantizedTypes) {
  const auto round_trip = [](DType dtype, double x) { return decode(dtype, encode(dtype, x)); };
  EXPECT_EQ(round_trip(DType::bf16, 257), 256);
  EXPECT_EQ(round_trip(DType::bf16, 259), 260);
  EXPECT_EQ(round_trip(DType::e4m3, 1e4), 448);
  EXPECT_EQ(round_trip(DType::int8, -2.5), -2);
  EXPECT_EQ(round_trip(DType::int8, -300), -128);
  EXPECT_EQ(round_trip(DType::int32, -7), -7);
}

}  // namespace
}  // namespace perclock::internal
