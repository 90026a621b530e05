#include "files/file_io.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <utility>

#include "core/ascii.h"
#include "core/error.h"
#include "core/log.h"
#include "files/saved_text.h"

namespace temper {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::string& path) {
  fail("cannot {} {}: {}", action, path, std::strerror(errno));
}

}  // namespace

bool path_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  struct stat status = {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string quote(std::string_view text) {
  size_t shown = std::min<size_t>(text.size(), 100);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xC0) == 0x80) --shown;
  std::string quoted = "'";
  for (const unsigned char byte : text.substr(0, shown)) {
    quoted += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return quoted + (shown < text.size() ? "...'" : "'");
}

void refuse_placeholder(const std::string& path, std::string_view head) {
  require(!head.empty(), "{} is empty", path);
  require(!head.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'", path);
  const std::string start =
      ascii_lower(head.substr(std::min(head.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), head.size()), 16));
  for (const std::string_view tag : {"<!doctype", "<html", "<head", "<?xml"}) {
    require(!start.starts_with(tag), "{} is an HTML or XML page, not the file itself; download it again", path);
  }
}

std::string read_text_file(const std::string& path, int64_t max_bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_to("open", path);
  const auto check_size = [&](int64_t bytes) {
    if (bytes > max_bytes) fail("{} is larger than the limit of {}", path, format_bytes(max_bytes));
  };
  struct stat status = {};
  if (::fstat(::fileno(file.get()), &status) == 0) check_size(status.st_size);

  std::string text;
  text.reserve(status.st_size);
  char chunk[1 << 14];
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(chunk, 1, sizeof chunk, file.get());
    if (std::ferror(file.get()) != 0) fail_to("read", path);
    text.append(chunk, count);
    check_size(std::ssize(text));
  }
  text.erase(0, text.size() - as_utf8(text, path).size());
  return text;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  if (::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);  // A rename would replace the device itself.
  } else {
    std::error_code missing;  // A rename would replace a link, and leave its target as it was.
    if (const auto target = std::filesystem::canonical(path_, missing); !missing) path_ = target;
    static std::atomic<int> serial;
    temporary_path_ = fmt::format("{}.{}-{}.partial", path_, ::getpid(), serial++);
    descriptor_ = ::open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) fail_to("write", path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_path_.empty()) ::unlink(temporary_path_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  constexpr size_t kMaxWrite = size_t{1} << 30;  // macOS refuses 2 GB at once.
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), kMaxWrite));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to("write", path_);
    bytes = bytes.subspan(written);
    size_ += written;
  }
}

void OutputFile::commit() {
  if (temporary_path_.empty()) return;
  if (::fsync(descriptor_) != 0 || ::close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_);
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_to("write", path_);
  temporary_path_.clear();
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace temper
