#include "files/hub/download.h"

#include <openssl/evp.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "core/log.h"
#include "files/progress.h"

namespace temper::hub {
namespace {

// Attempts in a row that may bring no new byte.
constexpr int kMaxIdleAttempts = 3;

// The bytes of a file received so far, and their running checksum.
class PartialFile {
 public:
  PartialFile(std::string path, const RemoteFile& whole)
      : path_(std::move(path)), whole_(whole), stream_(std::fopen(path_.c_str(), "a+b"), std::fclose) {
    check(stream_ != nullptr);
    std::setvbuf(stream_.get(), nullptr, _IONBF, 0);
    start_checksum();
    check(std::fseek(stream_.get(), 0, SEEK_SET) == 0);
    std::vector<char> chunk(1 << 20);
    while (std::feof(stream_.get()) == 0) {
      const size_t count = std::fread(chunk.data(), 1, chunk.size(), stream_.get());
      check(std::ferror(stream_.get()) == 0);
      add_to_checksum({chunk.data(), count});
    }
    if (size_ > whole_.size) clear();
  }

  int64_t size() const { return size_; }

  int64_t free_bytes() const {
    struct statvfs disk = {};
    const bool known = ::fstatvfs(::fileno(stream_.get()), &disk) == 0 && disk.f_blocks > 0;
    return known ? static_cast<int64_t>(disk.f_bavail * disk.f_frsize) : INT64_MAX;
  }

  void clear() {
    check(::ftruncate(::fileno(stream_.get()), 0) == 0);
    start_checksum();
  }

  void append(std::string_view piece) {
    check(std::fwrite(piece.data(), 1, piece.size(), stream_.get()) == piece.size());
    add_to_checksum(piece);
  }

  // Ends the checksum: only clear() or move_to() may follow.
  bool verify() {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned int length = 0;
    EVP_DigestFinal_ex(checksum_.get(), digest, &length);
    std::string text;
    for (unsigned int i = 0; i < length; ++i) text += fmt::format("{:02x}", digest[i]);
    return text == whole_.checksum;
  }

  void move_to(const std::string& target) {
    check(::fsync(::fileno(stream_.get())) == 0 && std::rename(path_.c_str(), target.c_str()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("cannot write {}: {}", path_, std::strerror(errno));
  }

  void start_checksum() {
    const bool is_git_blob = whole_.checksum.size() == 40;
    require(checksum_ && EVP_DigestInit_ex(checksum_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
            "OpenSSL cannot compute the checksum of {}", whole_.path);
    if (is_git_blob) add_to_checksum(fmt::format("blob {}", whole_.size) + '\0');
    size_ = 0;
  }

  void add_to_checksum(std::string_view piece) {
    EVP_DigestUpdate(checksum_.get(), piece.data(), piece.size());
    size_ += std::ssize(piece);
  }

  std::string path_;
  const RemoteFile& whole_;
  std::unique_ptr<FILE, int (*)(FILE*)> stream_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> checksum_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  int64_t size_ = 0;
};

void fetch_rest(const Remote& remote, const RemoteFile& file, PartialFile& partial) {
  ProgressBar progress(file.path, file.size, partial.size());
  const auto keep = [&](int64_t offset, std::string_view piece) {
    if (offset == 0) partial.clear();
    require(offset == partial.size() && offset + std::ssize(piece) <= file.size,
            "the hub sent bytes of {} that were not asked for", file.path);
    partial.append(piece);
    progress.update(partial.size());
  };
  int64_t furthest = partial.size();
  for (int idle = 0; partial.size() < file.size;) {
    std::string cause = "the hub sent too few bytes";
    try {
      remote.read(file, partial.size(), keep);
    } catch (const NetworkError& error) {
      cause = error.what();
    }
    idle = partial.size() > furthest ? 0 : idle + 1;
    furthest = std::max(furthest, partial.size());
    require(idle < kMaxIdleAttempts, "the download of {} stopped at {} of {} ({}); run again to resume", file.path,
            format_bytes(partial.size()), format_bytes(file.size), cause);
    std::this_thread::sleep_for(std::chrono::milliseconds(500 * idle * idle));
  }
}

}  // namespace

void download(const Remote& remote, const RemoteFile& file, const std::string& target) {
  PartialFile partial(target + ".incomplete", file);
  const int64_t missing = file.size - partial.size();
  require(missing <= partial.free_bytes(), "{} needs {} more, but the cache's disk has {} free", file.path,
          format_bytes(missing), format_bytes(partial.free_bytes()));
  // Bytes left by an earlier run may be the bad ones, which is worth one more try from the start.
  for (int tries = partial.size() > 0 ? 2 : 1; tries > 0; --tries) {
    fetch_rest(remote, file, partial);
    if (partial.verify()) return partial.move_to(target);
    partial.clear();
  }
  fail("the download of {} does not match the hub's checksum, and was discarded", file.path);
}

}  // namespace temper::hub
