#include "files/file_io.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "files/json.h"
#include "files/json_fields.h"
#include "support/errors.h"
#include "support/temp_folder.h"

namespace temper {
namespace {

using namespace std::string_literals;

TEST(TextFile, DropsAByteOrderMarkAndRefusesWideEncodings) {
  const TempFolder folder;
  EXPECT_EQ(read_text_file(folder.write("a b é", "\xEF\xBB\xBFhi\r\n")), "hi\r\n");
  EXPECT_ERROR(read_text_file(folder.write("f", "\xFF\xFEh\0"s)), "UTF-16");
  EXPECT_ERROR(read_text_file(folder.write("f", "\0h\0i"s)), "UTF-16");
  EXPECT_ERROR(read_text_file(folder.write("f", "\xFF\xFE\0\0h\0\0\0"s)), "UTF-32");
  EXPECT_ERROR(read_text_file(folder.write("f", "hello"), 4), "limit of 4 B");
  EXPECT_ERROR(read_text_file(folder.path()), "directory");
}

TEST(OutputFile, ReplacesTheOldFileOnlyWhenCommitted) {
  const TempFolder folder;
  const std::string path = folder.write("out", "old");
  OutputFile(path).write("dropped");
  EXPECT_EQ(read_text_file(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  write_file(path, "new");
  EXPECT_EQ(read_text_file(path), "new");
  EXPECT_ERROR(write_file(path + "/below", ""), "cannot write");
}

TEST(OutputFile, WritesThroughALink) {
  const TempFolder folder;
  const std::string path = folder.write("out", "old");
  std::filesystem::create_symlink(path, path + ".link");
  write_file(path + ".link", "new");
  EXPECT_EQ(read_text_file(path), "new");
  EXPECT_TRUE(std::filesystem::is_symlink(path + ".link"));
}

TEST(Fields, TakeEveryInt64AndNoMore) {
  const Json json =
      parse_json(R"({"low": -9223372036854775808, "high": 9223372036854775807, "past": 9223372036854775808})", "it");
  const Fields fields(json, "it");
  EXPECT_EQ(fields.integer("low", 0, INT64_MIN, INT64_MAX), INT64_MIN);
  EXPECT_EQ(fields.integer("high", 0, INT64_MIN, INT64_MAX), INT64_MAX);
  EXPECT_ERROR(fields.integer("past", 0, INT64_MIN, INT64_MAX), "a whole number");
}

TEST(Json, KeepsTheOrderOfKeys) {
  EXPECT_EQ(parse_json(R"({"b": 1, "a": [[], {}, [[1.5]], null], "b": "é"})", "it").dump(),
            R"({"b":"é","a":[[],{},[[1.5]],null]})");
}

TEST(Json, SaysWhereItIsWrong) {
  EXPECT_ERROR(parse_json("{\n\"a\": tru}", "the request"), "the request is not valid JSON: parse error at line 2");
  EXPECT_ERROR(parse_json("{} {}", "it"), "not valid JSON");
  EXPECT_ERROR(parse_json("1e999", "it"), "overflow");
  EXPECT_ERROR(parse_json(std::string(100'000, '['), "it"), "more than 64 levels");
}

}  // namespace
}  // namespace temper
