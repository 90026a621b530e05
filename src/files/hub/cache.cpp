#include "files/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>

#include "core/log.h"
#include "files/file_io.h"
#include "files/hub/download.h"

namespace temper::hub {
namespace {

namespace fs = std::filesystem;

void make_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  require(!error, "cannot create {}: {}", path.parent_path().string(), error.message());
}

bool has_size(const fs::path& path, int64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<uintmax_t>(size) && !error;
}

// On a file system without locks this locks nothing.
class FileLock {
 public:
  FileLock(const std::string& path, std::string_view what) {
    make_parent(path);
    descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (descriptor_ < 0) fail("cannot write {}: {}", path, std::strerror(errno));
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    log_info("waiting for another process that is downloading {}", what);
    while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { ::close(descriptor_); }

 private:
  int descriptor_;
};

// Where there are no symbolic links, the blob itself moves into the snapshot.
void link(const fs::path& blob, const fs::path& name) {
  make_parent(name);
  std::error_code error;
  fs::remove(name, error);
  fs::create_symlink(blob.lexically_relative(name.parent_path()), name, error);
  if (error) fs::rename(blob, name, error);
  require(!error, "cannot write {}: {}", name.string(), error.message());
}

}  // namespace

Cache::Cache(const std::string& cache_folder, const std::string& repository) {
  const size_t slash = repository.find('/');
  const std::string name = fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
  folder_ = cache_folder + "/" + name;
  locks_folder_ = cache_folder + "/.locks/" + name;
}

std::string Cache::main_commit() const {
  const std::string path = folder_ + "/refs/main";
  return path_exists(path) ? read_text_file(path).substr(0, 40) : "";
}

void Cache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;
  make_parent(folder_ + "/refs/main");
  write_file(folder_ + "/refs/main", commit);
}

std::vector<std::string> Cache::snapshot_folders() const {
  const std::string main = main_commit();
  std::multimap<fs::file_time_type, std::string, std::greater<>> by_age;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ + "/snapshots", error)) {
    const bool is_main = entry.path().filename() == main;
    by_age.emplace(is_main ? fs::file_time_type::max() : entry.last_write_time(error), entry.path().string());
  }
  std::vector<std::string> folders;
  for (const auto& [time, folder] : by_age) folders.push_back(folder);
  return folders;
}

void Cache::fetch(const Remote& remote, const RemoteFile& file) const {
  const std::string name = snapshot_folder(remote.commit()) + "/" + file.path;
  if (has_size(name, file.size)) return;
  require(is_hash(file.checksum), "the hub withholds {}: if the model is gated, set HF_TOKEN to a token with access",
          file.path);
  const FileLock lock(locks_folder_ + "/" + file.checksum + ".lock", file.path);
  if (has_size(name, file.size)) return;
  const std::string blob = folder_ + "/blobs/" + file.checksum;
  if (!has_size(blob, file.size)) {
    make_parent(blob);
    download(remote, file, blob);
  }
  link(blob, name);
}

std::vector<std::string> list_files(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, error)) {
    if (entry.is_regular_file(error)) paths.push_back(entry.path().lexically_relative(folder).string());
  }
  return paths;
}

}  // namespace temper::hub
