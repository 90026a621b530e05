// The formats that the `gguf` package decodes are compared with it in tests/e2e/test_formats.py.

#include "quant/codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include "core/error.h"
#include "quant/formats.h"

namespace temper {
namespace {

using Floats = std::vector<float>;
using Bytes = std::vector<std::byte>;

Floats decoded(DType dtype, const Bytes& bytes) {
  Floats values(bytes.size() / info(dtype).block_bytes * info(dtype).block_elements);
  decode(dtype, bytes.data(), values);
  return values;
}

Floats round_trip(DType dtype, const Floats& values, decltype(&encode) encoder) {
  Bytes bytes(size_bytes(dtype, std::ssize(values)));
  encoder(dtype, values, bytes.data());
  return decoded(dtype, bytes);
}

Bytes random_blocks(DType dtype, int64_t elements, uint64_t seed) {
  Bytes bytes(size_bytes(dtype, elements));
  fill_random_weights(dtype, bytes, 0.02F, seed);
  return bytes;
}

Floats normal(size_t count, float mean, float deviation) {
  std::mt19937 random(count);
  std::normal_distribution<float> distribution(mean, deviation);
  Floats values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

double rms_distance(const Floats& a, const Floats& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
  return std::sqrt(squares / static_cast<double>(a.size()));
}

template <class Predicate>
auto dtypes_where(Predicate predicate) {
  std::vector<DType> dtypes;
  for (const DTypeInfo& type : all_dtypes()) {
    if (predicate(type.dtype)) dtypes.push_back(type.dtype);
  }
  return testing::ValuesIn(dtypes);
}

std::string dtype_name(const testing::TestParamInfo<DType>& test) { return std::string(name_of(test.param)); }

TEST(Decode, LowBitFormatsMatchLlamaCpp) {
  std::ifstream file("tests/quant/llama_cpp_blocks.txt");
  int blocks = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream fields(line);
    const auto next = [&] {
      std::string field;
      fields >> field;
      return field;
    };
    const DType dtype = dtype_from_name(next()).value();
    Bytes block(info(dtype).block_bytes);
    for (std::byte& byte : block) byte = static_cast<std::byte>(std::stoul(next(), nullptr, 16));
    for (const float value : decoded(dtype, block)) {
      ASSERT_EQ(std::bit_cast<uint32_t>(value), std::stoul(next(), nullptr, 16)) << "block " << blocks;
    }
    ++blocks;
  }
  EXPECT_EQ(blocks, 8);
}

TEST(Encode, RefusesAFormatWithNoEncoder) {
  EXPECT_FALSE(can_encode(DType::IQ1_S));
  EXPECT_FALSE(can_encode(DType::I32));
  EXPECT_THROW(round_trip(DType::IQ1_S, Floats(256), encode), Error);
}

// Back ends write their KV caches by this rule.
TEST(Encode, ThePeakTakesTheOutermostLevel) {
  Floats values(32);
  values[0] = 1.4F;
  values[1] = -1.6F;
  values[2] = -7.9F;
  values[3] = 8.0F;
  Floats expected(32);
  std::ranges::copy(Floats{1, -2, -7, 8}, expected.begin());
  EXPECT_EQ(round_trip(DType::Q4_0, values, encode), expected);
  values[3] = -127.0F;
  std::ranges::copy(Floats{1, -2, -8, -127}, expected.begin());
  EXPECT_EQ(round_trip(DType::Q8_0, values, encode), expected);
}

class EveryWeightType : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, EveryWeightType, dtypes_where([](DType type) { return type != DType::I32; }), dtype_name);

TEST_P(EveryWeightType, RandomWeightsHaveTheDeviationAskedFor) {
  const Floats values = decoded(GetParam(), random_blocks(GetParam(), 1 << 15, 1));
  EXPECT_NEAR(rms_distance(values, Floats(values.size())), 0.02, 0.005);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()), 0, 0.002);
}

TEST_P(EveryWeightType, RandomWeightsDependOnTheSeedAlone) {
  EXPECT_EQ(random_blocks(GetParam(), 512, 1), random_blocks(GetParam(), 512, 1));
  EXPECT_NE(random_blocks(GetParam(), 512, 1), random_blocks(GetParam(), 512, 2));
}

class EveryFormat : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, EveryFormat, dtypes_where(is_quantized), dtype_name);

TEST_P(EveryFormat, TraitsDescribeTheGroups) {
  quant::visit_format(GetParam(), [&]<class Format>(Format) {
    const Bytes bytes = random_blocks(GetParam(), Format::kWeights, 1);
    const auto& block = *reinterpret_cast<const typename Format::Block*>(bytes.data());
    constexpr int kSpanGroups = Format::kScaleSpan / quant::kGroupWeights;
    for (int index = 0; index < Format::kWeights / quant::kGroupWeights; ++index) {
      const quant::Group group = Format::unpack(block, index);
      const quant::Group first = Format::unpack(block, index / kSpanGroups * kSpanGroups);
      ASSERT_TRUE(group.scale == first.scale && group.offset == first.offset);
      ASSERT_TRUE(Format::kHasOffset ? std::ranges::min(group.codes) >= 0 : group.offset == 0);
    }
  });
}

class EveryEncoder : public testing::TestWithParam<DType> {
 protected:
  // The widest gap between levels that reach from -1 to 1.
  static double widest_gap() {
    const DType dtype = GetParam();
    if (dtype == DType::IQ4_NL || dtype == DType::IQ4_XS) return 24.0 / 127;
    const int bits_a_weight = 8 * info(dtype).block_bytes / info(dtype).block_elements;
    const bool one_bit_is_scales = dtype == DType::Q4_1 || dtype == DType::Q5_1;
    return 2.0 / (1 << (bits_a_weight - (one_bit_is_scales ? 1 : 0)));
  }

  // What plain rounding costs if the levels reach to `peak`.
  static double rounding_error(double peak) { return peak * widest_gap() / std::sqrt(12.0); }
};
INSTANTIATE_TEST_SUITE_P(, EveryEncoder,
                         dtypes_where([](DType type) { return is_quantized(type) && can_encode(type); }), dtype_name);

TEST_P(EveryEncoder, BeatsOneScaleForAllAtEveryMagnitude) {
  for (const float deviation : {1e-3F, 0.02F, 1.0F, 5000.0F}) {
    const Floats values = normal(4096, 0, deviation);
    const double searched = rms_distance(round_trip(GetParam(), values, encode_closest), values);
    const double rounded = rms_distance(round_trip(GetParam(), values, encode), values);
    EXPECT_LE(searched, rounded) << deviation;
    EXPECT_LT(rounded, rounding_error(4 * deviation)) << deviation;
  }
}

TEST_P(EveryEncoder, KeepsZerosConstantsAndLoneSpikes) {
  for (const auto encoder : {encode, encode_closest}) {
    EXPECT_EQ(round_trip(GetParam(), Floats(256), encoder), Floats(256));
    for (const float level : {-3.0F, 0.25F}) {
      const Floats constant(256, level);
      EXPECT_LT(rms_distance(round_trip(GetParam(), constant, encoder), constant), 0.01 * std::abs(level)) << level;
      Floats spike(256);
      spike[77] = level;
      EXPECT_NEAR(round_trip(GetParam(), spike, encoder)[77], level, 0.01 * std::abs(level));
    }
  }
}

TEST_P(EveryEncoder, WeightsTooSmallForAScaleStaySmall) {
  for (const float deviation : {1e-42F, 1e-30F, 1e-9F}) {
    const Floats values = normal(512, 0, deviation);
    EXPECT_LT(rms_distance(round_trip(GetParam(), values, encode_closest), values), 1e-7) << deviation;
  }
}

TEST_P(EveryEncoder, WeightsOfOneSignErrNoMoreThanTheirRangeAllows) {
  for (const float mean : {-3.0F, 3.0F}) {
    const Floats values = normal(1024, mean, 0.5F);
    const float peak = std::max(-std::ranges::min(values), std::ranges::max(values));
    EXPECT_LT(rms_distance(round_trip(GetParam(), values, encode_closest), values), rounding_error(peak)) << mean;
  }
}

}  // namespace
}  // namespace temper
