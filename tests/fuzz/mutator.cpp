// Most changes to the bytes of JSON end at its syntax. Half of the time, this changes a whole value or member instead.
// It goes by punctuation alone, so it finds JSON wherever it stands in an input, and serves for Jinja's lists too.

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed);
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr size_t kKeptParts = 4096;
constexpr std::array kEdges = {"null",
                               "true",
                               "false",
                               "[]",
                               "{}",
                               "\"\"",
                               "0",
                               "1",
                               "2",
                               "-1",
                               "0.5",
                               "1e300",
                               "-1e-300",
                               "32768",
                               "1073741824",
                               "4294967296",
                               "9223372036854775807",
                               "18446744073709551615"};

struct Part {
  size_t size = 0;
  bool is_member = false;
};

// What starts `text`, up to the comma or the bracket that ends it.
Part first_part(std::string_view text) {
  Part part;
  bool in_string = false;
  for (int depth = 0; part.size < text.size(); ++part.size) {
    const char byte = text[part.size];
    if (in_string && byte == '\\' && part.size + 1 < text.size()) ++part.size;
    if (byte == '"') in_string = !in_string;
    if (in_string) continue;
    depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    if (depth < 0 || (depth == 0 && byte == ',')) break;
    part.is_member |= depth == 0 && byte == ':';
  }
  return part;
}

std::string with_other_bytes(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  static std::array<std::vector<std::string>, 2> seen;  // The values, and the members, of earlier inputs.
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  const size_t mark = text.find_first_of(":,[{", random() % (size + 1));
  if (mark == std::string::npos || text.find("\nGGUF") != std::string::npos || random() % 2 == 0) {
    return LLVMFuzzerMutate(data, size, max_size);
  }

  const Part part = first_part(std::string_view(text).substr(mark + 1));
  const std::string old = text.substr(mark + 1, part.size);
  std::vector<std::string>& alike = seen[part.is_member];
  (alike.size() < kKeptParts ? alike.emplace_back() : alike[random() % kKeptParts]) = old;
  const std::string& other = alike[random() % alike.size()];

  const bool in_list = text[mark] != ':';
  const unsigned way = random() % 5;
  if (way == 0 && text[mark] == ',') {
    text.erase(mark, 1 + part.size);
  } else if (way == 1 && in_list) {
    text.insert(mark + 1, other + ',');
  } else if (way == 2 && old.size() > 2 && old.starts_with('"') && !part.is_member) {
    text.replace(mark + 2, part.size - 2, with_other_bytes(old.substr(1, part.size - 2)));
  } else {
    text.replace(mark + 1, part.size, way < 4 && !part.is_member ? kEdges[random() % kEdges.size()] : other);
  }
  size = std::min(text.size(), max_size);
  std::copy_n(text.begin(), size, data);
  return size;
}
