#include "core/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace temper {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint16_t kSign = 0x8000;

struct Format {
  const char* name;
  int fraction_bits;
  int bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  // IEEE 754's definition. Infinity's bits give the power of two that follows the largest finite value.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }
};

void PrintTo(const Format& format, std::ostream* out) { *out << format.name; }  // NOLINT(*-identifier-naming)

class Half : public testing::TestWithParam<Format> {};

TEST_P(Half, EveryFiniteValueWidensExactlyAndComesBack) {
  const Format& format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto value = static_cast<float>(format.magnitude(bits));
    ASSERT_EQ(std::bit_cast<uint32_t>(format.widen(bits)), std::bit_cast<uint32_t>(value)) << bits;
    ASSERT_EQ(std::bit_cast<uint32_t>(format.widen(bits | kSign)), std::bit_cast<uint32_t>(-value)) << bits;
    ASSERT_EQ(format.narrow(value), bits);
    ASSERT_EQ(format.narrow(-value), bits | kSign);
  }
}

TEST_P(Half, EveryGapSplitsAtItsMiddleWithTiesToEven) {
  const Format& format = GetParam();
  for (int below = 0; below < format.infinity(); ++below) {
    const auto middle = static_cast<float>((format.magnitude(below) + format.magnitude(below + 1)) / 2);
    const int even = below + below % 2;
    ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), below);
    ASSERT_EQ(format.narrow(middle), even);
    ASSERT_EQ(format.narrow(-middle), even | kSign);
    ASSERT_EQ(format.narrow(std::nextafter(middle, kInfinity)), below + 1);
  }
}

TEST_P(Half, OverflowsToInfinityAndUnderflowsToZero) {
  const Format& format = GetParam();
  EXPECT_EQ(format.widen(format.infinity()), kInfinity);
  EXPECT_EQ(format.widen(format.infinity() | kSign), -kInfinity);
  EXPECT_EQ(format.narrow(-kInfinity), format.infinity() | kSign);
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity());
  EXPECT_EQ(format.narrow(-std::numeric_limits<float>::denorm_min()), kSign);
}

TEST_P(Half, NanStaysNan) {
  const Format& format = GetParam();
  for (int bits = format.infinity() + 1; bits < kSign; ++bits) ASSERT_TRUE(std::isnan(format.widen(bits))) << bits;
  // Truncating the first would give infinity, and rounding the others would carry into the sign.
  for (const uint32_t bits : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(bits))))) << bits;
  }
}

INSTANTIATE_TEST_SUITE_P(, Half,
                         testing::Values(Format{"F16", 10, 15, f16_to_float, float_to_f16},
                                         Format{"BF16", 7, 127, bf16_to_float, float_to_bf16}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace temper
