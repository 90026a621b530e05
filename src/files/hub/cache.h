#pragma once

#include <string>
#include <vector>

#include "files/hub/remote.h"

namespace temper::hub {

// One repository in the cache, laid out as huggingface_hub does it:
//
//   models--owner--name/blobs/CHECKSUM          the files
//   models--owner--name/snapshots/COMMIT/PATH   links to them
//   models--owner--name/refs/main               the newest commit
//   .locks/models--owner--name/CHECKSUM.lock    held while a file is downloaded
class Cache {
 public:
  Cache(const std::string& cache_folder, const std::string& repository);

  std::string snapshot_folder(const std::string& commit) const { return folder_ + "/snapshots/" + commit; }
  // The main branch's first, then the others from the newest.
  std::vector<std::string> snapshot_folders() const;

  // Makes sure that the remote's snapshot has this file.
  void fetch(const Remote& remote, const RemoteFile& file) const;
  void set_main(const std::string& commit) const;

 private:
  std::string main_commit() const;

  std::string folder_;
  std::string locks_folder_;
};

// Every readable file under a folder, by its relative path.
std::vector<std::string> list_files(const std::string& folder);

}  // namespace temper::hub
