#include "files/gguf_writer.h"

#include <algorithm>
#include <bit>
#include <set>

#include "core/error.h"
#include "core/math.h"
#include "files/gguf.h"

namespace temper {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 3;
// The most that llama.cpp reads.
constexpr size_t kMaxNameBytes = 63;
constexpr int kMaxRank = 4;

template <class T>
void put(std::string& out, const T& number) {
  static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>);
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put(std::string& out, const std::string& text) {
  put<uint64_t>(out, text.size());
  out += text;
}

template <class T>
void put(std::string& out, const std::vector<T>& elements) {
  put<uint64_t>(out, elements.size());
  for (const T& element : elements) put(out, element);
}

void put_entry(std::string& out, const Metadata::Entry& entry) {
  put(out, entry.key);
  if (is_array(entry.value)) put(out, GgufType::Array);
  put(out, element_type(entry.value));
  std::visit([&](const auto& value) { put(out, value); }, entry.value);
}

void put_tensor(std::string& out, const GgufTensorInfo& tensor, uint64_t offset) {
  require(tensor.name.size() <= kMaxNameBytes, "the tensor name {} is longer than GGUF's {} bytes", quote(tensor.name),
          kMaxNameBytes);
  require(tensor.shape.rank() <= kMaxRank, "tensor {} has more than GGUF's {} axes", quote(tensor.name), kMaxRank);
  require(tensor.shape.columns() % info(tensor.dtype).block_elements == 0,
          "tensor {} has rows of {}, which are not whole blocks of {}", quote(tensor.name), tensor.shape.columns(),
          name_of(tensor.dtype));
  put(out, tensor.name);
  put<uint32_t>(out, tensor.shape.rank());
  for (int axis = tensor.shape.rank() - 1; axis >= 0; --axis) put<uint64_t>(out, tensor.shape[axis]);
  put(out, static_cast<uint32_t>(tensor.dtype));
  put(out, offset);
}

int64_t alignment_of(const Metadata& metadata) {
  const int64_t alignment = metadata.find_int("general.alignment").value_or(kGgufDefaultAlignment);
  require(alignment > 0 && alignment <= 1 << 24, "general.alignment must be from 1 to 2^24, not {}", alignment);
  return alignment;
}

}  // namespace

GgufWriter::GgufWriter(const std::string& path, const Metadata& metadata, std::span<const GgufTensorInfo> tensors)
    : alignment_(alignment_of(metadata)), file_(path) {
  std::string header = "GGUF";
  put(header, kVersion);
  put<uint64_t>(header, tensors.size());
  put<uint64_t>(header, metadata.entries().size());
  for (const Metadata::Entry& entry : metadata.entries()) put_entry(header, entry);

  std::set<std::string_view> names;
  int64_t offset = 0;
  for (const GgufTensorInfo& tensor : tensors) {
    require(names.insert(tensor.name).second, "two tensors are named {}", quote(tensor.name));
    put_tensor(header, tensor, offset);
    offset += round_up(tensor.bytes(), alignment_);
    if (tensor.bytes() > 0) bytes_left_.push_back(tensor.bytes());
  }
  std::ranges::reverse(bytes_left_);
  file_.write(header);
  pad();
}

void GgufWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    TEMPER_ASSERT(!bytes_left_.empty());
    const int64_t count = std::min<int64_t>(std::ssize(bytes), bytes_left_.back());
    file_.write(bytes.first(count));
    bytes = bytes.subspan(count);
    bytes_left_.back() -= count;
    if (bytes_left_.back() == 0) {
      bytes_left_.pop_back();
      pad();
    }
  }
}

int64_t GgufWriter::commit() {
  TEMPER_ASSERT(bytes_left_.empty());
  file_.commit();
  return file_.size();
}

void GgufWriter::pad() { file_.write(std::string(round_up(file_.size(), alignment_) - file_.size(), '\0')); }

}  // namespace temper
