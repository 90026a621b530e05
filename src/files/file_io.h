#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace temper {

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);

// Text from a file, fit for a one-line message: in single quotes, control bytes escaped, cut short if it is long.
std::string quote(std::string_view text);

// Throws, with the cause, when `head` starts something that a failed download leaves in a model file's place: nothing,
// a Git LFS pointer or a web page.
void refuse_placeholder(const std::string& path, std::string_view head);

// Reads a file or a pipe, without its UTF-8 byte-order mark. UTF-16, UTF-32 and more than `max_bytes` are refused.
std::string read_text_file(const std::string& path, int64_t max_bytes = int64_t{1} << 30);

// A file that appears under its name only when it is whole. Dropped without commit(), it leaves nothing behind.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  int64_t size() const { return size_; }
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;  // Empty once committed, and for a device or a pipe, which is written in place.
  int descriptor_ = -1;
  int64_t size_ = 0;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace temper
