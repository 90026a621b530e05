#include "files/gguf.h"

#include <gtest/gtest.h>

#include "files/file_io.h"
#include "support/errors.h"
#include "support/temp_folder.h"

namespace temper {
namespace {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string counted(const std::string& text) { return raw<uint64_t>(text.size()) + text; }

// Writes the format byte by byte, so that a test can write it wrongly.
struct Sample {
  Sample& key(const std::string& name, GgufType type, const std::string& value) {
    keys.push_back(counted(name) + raw(type) + value);
    return *this;
  }

  Sample& tensor(const std::string& name, int64_t columns, int64_t rows, uint32_t type, uint64_t offset) {
    tensors.push_back(counted(name) + raw<uint32_t>(2) + raw(columns) + raw(rows) + raw(type) + raw(offset));
    return *this;
  }

  std::string bytes() const {
    std::string file = "GGUF" + raw(version) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(keys.size());
    for (const std::string& part : keys) file += part;
    for (const std::string& part : tensors) file += part;
    while (file.size() % alignment != 0) file += '\0';
    for (int i = 0; i < 216; ++i) file += static_cast<char>(i);
    return file;
  }

  uint32_t version = 3;
  size_t alignment = 32;
  std::vector<std::string> keys;
  std::vector<std::string> tensors;
};

Sample two_tensors() {
  return Sample()
      .key("name", GgufType::String, counted("tiny"))
      .key("widths", GgufType::Array, raw(GgufType::I16) + raw<uint64_t>(2) + raw<int16_t>(-1) + raw<int16_t>(7))
      .tensor("a", 32, 1, 8, 0)
      .tensor("b", 3, 2, 0, 192);
}

class Gguf : public testing::Test {
 protected:
  GgufFile read(const std::string& bytes) const { return read_gguf(folder.write("model.gguf", bytes)); }

  std::string write_shard(uint16_t index) const {
    Sample shard;
    shard.key("split.no", GgufType::U16, raw(index)).key("split.count", GgufType::U16, raw<uint16_t>(3));
    if (index == 0) shard.key("name", GgufType::String, counted("tiny"));
    return folder.write("m-0000" + std::to_string(index + 1) + "-of-00003.gguf",
                        shard.tensor("t" + std::to_string(index), 1, 1, 0, 0).bytes());
  }

  TempFolder folder;
};

TEST_F(Gguf, KeepsTheOrderAndTypesOfKeys) {
  for (const uint32_t version : {2, 3}) {
    Sample sample = two_tensors();
    sample.version = version;
    const Metadata metadata = read(sample.bytes()).metadata;
    ASSERT_EQ(metadata.entries().size(), 2);
    EXPECT_EQ(metadata.get_string("name"), "tiny");
    EXPECT_EQ(std::get<std::vector<int16_t>>(metadata.entries()[1].value), (std::vector<int16_t>{-1, 7}));
  }
}

TEST_F(Gguf, AnyAlignmentGivesTheSameTensors) {
  for (const uint32_t alignment : {1, 16, 24, 64}) {
    Sample sample = two_tensors().key("general.alignment", GgufType::U32, raw(alignment));
    sample.alignment = alignment;
    const Weight second = read(sample.bytes()).tensors.at(1);  // Outlives the file's other parts.
    EXPECT_EQ(second->shape, (Shape{2, 3}));
    second->release_pages(second->bytes);
    EXPECT_EQ(second->bytes.front(), std::byte{192});
    EXPECT_EQ(second->bytes.back(), std::byte{215});
  }
  EXPECT_ERROR(read(two_tensors().key("general.alignment", GgufType::U32, raw(0)).bytes()), "general.alignment is 0");
}

TEST_F(Gguf, RefusesAFileCutAtAnyByte) {
  const std::string whole = two_tensors().bytes();
  for (size_t size = 4; size < whole.size(); ++size) EXPECT_ERROR(read(whole.substr(0, size)), "truncated");
}

TEST_F(Gguf, AnyDamagedByteGivesAnErrorOrTensorsInsideTheFile) {
  const std::string whole = two_tensors().bytes();
  for (size_t at = 0; at < whole.size() - 216; ++at) {
    std::string damaged = whole;
    damaged[at] = at % 2 == 0 ? '\xFF' : '\x7F';
    try {
      for (const Weight& tensor : read(damaged).tensors) EXPECT_LE(tensor->bytes.size(), 216);
    } catch (const Error& error) {
      EXPECT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
}

TEST_F(Gguf, NamesWhatWasFoundInItsPlace) {
  EXPECT_ERROR(read(""), "is empty");
  EXPECT_ERROR(read("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"), "Git LFS pointer");
  EXPECT_ERROR(read("\n<!DOCTYPE html><html>"), "HTML");
  EXPECT_ERROR(read("tjgg...."), "old GGML format; the supported formats are GGUF");
  EXPECT_ERROR(read(raw<uint64_t>(60) + R"({"__metadata__")"), "lone safetensors");
  EXPECT_ERROR(read(Sample{.version = 3 << 24}.bytes()), "big-endian");
  EXPECT_ERROR(read(Sample{.version = 1}.bytes()), "version 1");
  EXPECT_ERROR(read_gguf(folder.path()), "is a folder");
  EXPECT_ERROR(read_gguf(folder.path() + "/absent"), "No such file");
}

TEST_F(Gguf, ChecksSizesBeforeAllocating) {
  constexpr uint64_t kHuge = uint64_t{1} << 61;
  EXPECT_ERROR(read("GGUF" + raw(3) + raw(kHuge) + raw(kHuge)), "the tensor count");
  EXPECT_ERROR(read(Sample().key("k", GgufType::String, raw(kHuge)).bytes()), "a string's length");
  EXPECT_ERROR(read(Sample().key("k", GgufType::Array, raw(GgufType::U64) + raw(kHuge)).bytes()), "an array's length");
  EXPECT_ERROR(read(Sample().tensor("t", kHuge, kHuge, 0, 0).bytes()), "out of range");
  EXPECT_ERROR(read(Sample().tensor("t", 1, 1, 0, uint64_t{0} - 32).bytes()), "is at offset");
}

TEST_F(Gguf, RefusesInconsistentTensors) {
  EXPECT_ERROR(read(Sample().tensor("t", 33, 1, 8, 0).bytes()), "not whole Q8_0 blocks");
  EXPECT_ERROR(read(two_tensors().tensor("c", 1, 1, 0, 32).bytes()), "'a' and 'c' overlap");
  EXPECT_ERROR(read(two_tensors().tensor("a", 1, 1, 0, 64).bytes()), "'a' appears twice");
  EXPECT_ERROR(read(Sample().tensor("t", 1, 1, 31, 0).bytes()), "Q4_0_4_4; the supported formats are F32, F16");
  EXPECT_TRUE(read_gguf_metadata(folder.path() + "/model.gguf").entries().empty());
}

TEST_F(Gguf, OpensASplitModelAtAnyShard) {
  const std::string first = write_shard(0);
  const std::string second = write_shard(1);
  EXPECT_ERROR(read_gguf(first), "missing: " + folder.path() + "/m-00003-of-00003.gguf");
  for (const std::string& path : {first, second, write_shard(2)}) {
    const GgufFile model = read_gguf(path);
    EXPECT_EQ(model.metadata.get_string("name"), "tiny");
    ASSERT_EQ(model.tensors.size(), 3);
    EXPECT_EQ(model.tensors[2]->name, "t2");
  }
  ASSERT_EQ(std::rename(second.c_str(), (folder.path() + "/renamed.gguf").c_str()), 0);
  EXPECT_ERROR(read_gguf(folder.path() + "/renamed.gguf"), "must end in -00002-of-00003.gguf");
}

TEST(Metadata, ConvertsWidthsAndNamesTheKeyInErrors) {
  Metadata metadata;
  metadata.set("small", uint8_t{7});
  metadata.set("large", UINT64_MAX);
  metadata.set("flags", std::vector<bool>{true, false});
  EXPECT_EQ(metadata.get_int("small"), 7);
  EXPECT_EQ(metadata.get_float("small"), 7.0);
  EXPECT_EQ(metadata.find_int("absent"), std::nullopt);
  EXPECT_ERROR(metadata.get_int("absent"), "'absent' is missing");
  EXPECT_ERROR(metadata.get_int("large"), "'large' is too large");
  EXPECT_ERROR(metadata.find_string("flags"), "'flags' has type array of bool, but should be a string");
  EXPECT_EQ(element_type(*metadata.find("large")), GgufType::U64);
  metadata.erase("small");
  EXPECT_EQ(metadata.get_ints("flags"), (std::vector<int64_t>{1, 0}));
}

}  // namespace
}  // namespace temper
