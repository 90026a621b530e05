#pragma once

#include <string>

#include "files/hub/remote.h"

namespace temper::hub {

// Downloads to `target`.incomplete, carrying on from whatever is there, and renames that to `target` once its checksum
// is right. The caller holds the file's lock.
void download(const Remote& remote, const RemoteFile& file, const std::string& target);

}  // namespace temper::hub
