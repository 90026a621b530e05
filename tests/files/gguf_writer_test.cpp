// tests/e2e/test_convert.py reads what this writes with the `gguf` package and with llama.cpp.

#include "files/gguf_writer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/error.h"
#include "files/gguf.h"

namespace temper {
namespace {

class GgufWriterTest : public testing::Test {
 protected:
  void TearDown() override { std::remove(path_.c_str()); }

  const std::string path_ = fmt::format("{}temper-writer-{}.gguf", testing::TempDir(), ::getpid());
};

TEST_F(GgufWriterTest, PiecesMayStraddleTensorsAtAnyAlignment) {
  const std::vector<GgufTensorInfo> tensors = {{"a", DType::F16, {3}}, {"b", DType::Q4_0, {2, 32}}};
  std::vector<std::byte> bytes(6 + 36);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i + 1);
  for (const uint32_t alignment : {16, 32, 64}) {
    Metadata metadata;
    metadata.set("general.alignment", alignment);
    GgufWriter writer(path_, metadata, tensors);
    writer.write(std::span(bytes).first(4));
    writer.write(std::span(bytes).subspan(4));
    EXPECT_EQ(writer.commit() % alignment, 0);

    const GgufFile file = read_gguf(path_);
    ASSERT_EQ(file.tensors.size(), 2);
    EXPECT_EQ(file.tensors[1]->shape, tensors[1].shape);
    EXPECT_TRUE(std::ranges::equal(file.tensors[0]->bytes, std::span(bytes).first(6)));
    EXPECT_TRUE(std::ranges::equal(file.tensors[1]->bytes, std::span(bytes).subspan(6)));
  }
}

TEST_F(GgufWriterTest, RefusesWhatReadersWould) {
  const std::vector<std::vector<GgufTensorInfo>> cases = {{{std::string(64, 'a'), DType::F32, {1}}},
                                                          {{"a", DType::F32, {1, 1, 1, 1, 1}}},
                                                          {{"a", DType::Q4_0, {2, 16}}},
                                                          {{"a", DType::F32, {1}}, {"a", DType::F32, {1}}}};
  for (const auto& tensors : cases) EXPECT_THROW(GgufWriter(path_, Metadata(), tensors), Error);
  EXPECT_FALSE(path_exists(path_));
}

}  // namespace
}  // namespace temper
