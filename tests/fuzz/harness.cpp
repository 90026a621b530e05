#include "fuzz/harness.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/log.h"
#include "text/unicode.h"

namespace temper::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr size_t kWeightBytes = 1 << 16;

struct Scratch {
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  fs::path path = fs::temp_directory_path() / fmt::format("temper-fuzz-{}", ::getpid());
};

bool is_file_name(std::string_view name) {
  const auto allowed = [](unsigned char letter) { return letter > ' ' && letter != '/'; };
  return !name.empty() && name.size() < 64 && name.front() != '.' && std::ranges::all_of(name, allowed);
}

}  // namespace

Input::Input(std::string_view bytes) {
  constexpr std::string_view kMark = "\n=== ";
  std::string_view name;
  for (size_t end = bytes.starts_with(kMark.substr(1)) ? 0 : bytes.find(kMark);; end = bytes.find(kMark)) {
    parts_[name] = bytes.substr(0, end);
    if (end == std::string_view::npos) return;
    bytes.remove_prefix(bytes.find(' ', end) + 1);
    name = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(name.size() + 1, bytes.size()));
  }
}

std::string_view Input::operator[](std::string_view name) const {
  const auto found = parts_.find(name);
  return found == parts_.end() ? "" : found->second;
}

std::string Input::folder() const {
  static const Scratch scratch;
  static const std::string weights(kWeightBytes, '\x3C');  // Finite and positive, in every type of float.
  fs::create_directory(scratch.path);
  for (const fs::directory_entry& old : fs::directory_iterator(scratch.path)) fs::remove(old);
  for (const auto& [name, text] : parts_) {
    if (!is_file_name(name)) continue;
    const bool only_header = name.ends_with('+');
    std::ofstream file(scratch.path / name.substr(0, name.size() - only_header), std::ios::binary);
    const uint64_t size = text.size();
    if (name.ends_with(".safetensors+")) file.write(reinterpret_cast<const char*>(&size), sizeof size);
    file << text;
    if (only_header) file << weights;
  }
  return scratch.path;
}

bool is_utf8(std::string_view text) {
  std::string bytes(text);
  return take_characters(bytes, true) == text;
}

}  // namespace temper::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace temper;
  set_log_level(LogLevel::Silent);
  fuzz::attempt([&] { fuzz::run(fuzz::Input({reinterpret_cast<const char*>(data), size})); });
  return 0;
}
