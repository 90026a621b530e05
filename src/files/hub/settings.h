#pragma once

#include <string>

namespace temper::hub {

struct Settings {
  std::string endpoint;  // With no slash at its end.
  std::string cache_folder;
  std::string token;
  bool offline = false;
  int listing_timeout_seconds = 10;
  int download_timeout_seconds = 10;
};

// Reads the HF_* variables, which mean what they mean to huggingface_hub.
Settings settings_from_environment();

}  // namespace temper::hub
