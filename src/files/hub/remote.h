#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "files/hub/http.h"
#include "files/hub/settings.h"

namespace temper::hub {

struct RemoteFile {
  std::string path;  // Relative, and never climbing out of its folder.
  int64_t size = 0;
  // The SHA-256 of a large file, or Git's SHA-1 of a small one. A gated repository hides it from strangers.
  std::string checksum;
};

// The main branch of a repository on the hub, as it stood at construction.
class Remote {
 public:
  Remote(Settings settings, std::string repository);

  const std::string& commit() const { return commit_; }
  const std::map<std::string, RemoteFile>& files() const { return files_; }

  // Throws NetworkError where trying again may help.
  void read(const RemoteFile& file, int64_t first_byte, const HttpSink& sink) const;

 private:
  HttpResponse get(const std::string& url, int64_t first_byte, int timeout_seconds, const HttpSink& sink) const;
  std::string get_page(std::string& url) const;
  void list();

  Settings settings_;
  std::string repository_;
  std::string commit_;
  std::map<std::string, RemoteFile> files_;
};

// Lower-case hexadecimal, as long as a SHA-1 or a SHA-256.
bool is_hash(std::string_view text);

}  // namespace temper::hub
