#include "files/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <unordered_set>

#include "core/error.h"
#include "core/math.h"
#include "files/file_io.h"
#include "files/mapped_file.h"

namespace temper {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 20;
constexpr uint64_t kMaxArrayLength = 1 << 24;
constexpr uint64_t kMaxStringBytes = 1 << 28;  // Some files embed a whole tokenizer.json.
constexpr uint32_t kMaxAxes = 4;
constexpr int64_t kMaxShards = 99'999;

// Reads a header from the front, checking each count against the bytes that are left before it allocates.
class Cursor {
 public:
  explicit Cursor(const MappedFile& file) : file_(file) {}
  uint64_t offset() const { return offset_; }
  const std::string& path() const { return file_.path(); }

  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(count("a string's length", 1, kMaxStringBytes)));
    } else if constexpr (std::is_same_v<T, bool>) {
      return read<uint8_t>() != 0;
    } else {
      T value;
      const std::string_view bytes = take(sizeof value);
      std::memcpy(&value, bytes.data(), bytes.size());
      return value;
    }
  }

  // The number of items that follow, each of at least `item_bytes`.
  uint64_t count(std::string_view what, uint64_t item_bytes, uint64_t limit) {
    const auto items = read<uint64_t>();
    require(items <= left() / item_bytes, "{} is truncated or damaged: {} is {}, but only {} bytes follow", path(),
            what, items, left());
    require(items <= limit, "{}: {} is {}, past the limit of {}", path(), what, items, limit);
    return items;
  }

 private:
  uint64_t left() const { return file_.bytes().size() - offset_; }

  std::string_view take(uint64_t bytes) {
    require(bytes <= left(), "{} is truncated: it ends inside its header", path());
    offset_ += bytes;
    return file_.text().substr(offset_ - bytes, bytes);
  }

  const MappedFile& file_;
  uint64_t offset_ = 0;
};

template <class T>
MetadataValue read_as(Cursor& in, bool array) {
  if (!array) return in.read<T>();
  const uint64_t item_bytes = std::is_same_v<T, std::string> ? sizeof(uint64_t) : sizeof(T);
  std::vector<T> items(in.count("an array's length", item_bytes, kMaxArrayLength));
  for (auto&& item : items) item = in.read<T>();
  return items;
}

MetadataValue read_value(Cursor& in, std::string_view key) {
  auto type = in.read<GgufType>();
  const bool array = type == GgufType::Array;
  if (array) type = in.read<GgufType>();
  switch (type) {
      // clang-format off
    case GgufType::U8: return read_as<uint8_t>(in, array);
    case GgufType::I8: return read_as<int8_t>(in, array);
    case GgufType::U16: return read_as<uint16_t>(in, array);
    case GgufType::I16: return read_as<int16_t>(in, array);
    case GgufType::U32: return read_as<uint32_t>(in, array);
    case GgufType::I32: return read_as<int32_t>(in, array);
    case GgufType::U64: return read_as<uint64_t>(in, array);
    case GgufType::I64: return read_as<int64_t>(in, array);
    case GgufType::F32: return read_as<float>(in, array);
    case GgufType::F64: return read_as<double>(in, array);
    case GgufType::Bool: return read_as<bool>(in, array);
    case GgufType::String: return read_as<std::string>(in, array);
    case GgufType::Array: fail("{}: the key {} is an array of arrays, which is not supported", in.path(), quote(key));
      // clang-format on
  }
  fail("{} is damaged: the key {} has the unknown type {}", in.path(), quote(key), static_cast<uint32_t>(type));
}

void check_magic(const MappedFile& file) {
  const std::string_view head = file.text().substr(0, 256);
  if (head.starts_with("GGUF")) return;
  refuse_placeholder(file.path(), head);
  std::string_view found = "not a GGUF file";
  if (head.starts_with("lmgg") || head.starts_with("fmgg") || head.starts_with("tjgg"))
    found = "in the old GGML format";
  if (head.starts_with("PK\x03\x04")) found = "a zip archive, such as a PyTorch checkpoint";
  if (head.size() > 10 && head.substr(7, 3) == std::string_view("\0{\"", 3)) found = "a lone safetensors file";
  fail("{} is {}; the supported formats are GGUF (versions 2 and 3) and Hugging Face folders of safetensors",
       file.path(), found);
}

struct Header {
  uint64_t tensor_count = 0;
  Metadata metadata;
};

Header read_header(Cursor& in) {
  in.read<uint32_t>();  // The magic.
  const auto version = in.read<uint32_t>();
  require(version == 0 || (version & 0xFFFF) != 0, "{} is a big-endian GGUF file; only little-endian is supported",
          in.path());
  require(version == 2 || version == 3, "{} has GGUF version {}; versions 2 and 3 are supported", in.path(), version);
  Header header{.tensor_count = in.count("the tensor count", 24, kMaxTensors)};
  for (uint64_t left = in.count("the key count", 13, kMaxKeys); left > 0; --left) {
    const auto key = in.read<std::string>();
    if (header.metadata.contains(key)) fail("{} is damaged: the key {} appears twice", in.path(), quote(key));
    header.metadata.set(key, read_value(in, key));
  }
  return header;
}

DType read_dtype(Cursor& in, std::string_view tensor) {
  const auto id = in.read<uint32_t>();
  if (const std::optional<DType> dtype = dtype_from_id(id)) return *dtype;

  constexpr std::pair<uint32_t, std::string_view> kOthers[] = {{9, "Q8_1"},      {15, "Q8_K"},     {24, "I8"},
                                                               {25, "I16"},      {27, "I64"},      {28, "F64"},
                                                               {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}};
  std::string name = fmt::format("number {}", id);
  for (const auto& [other_id, other_name] : kOthers) {
    if (other_id == id) name = other_name;
  }
  std::string supported;
  for (const DTypeInfo& type : all_dtypes()) supported.append(supported.empty() ? "" : ", ").append(type.name);
  fail("{}: tensor {} has the unsupported format {}; the supported formats are {}", in.path(), quote(tensor), name,
       supported);
}

struct TensorEntry {
  std::string name;
  Shape shape;
  DType dtype;
  uint64_t offset;  // From the start of the data.
};

TensorEntry read_tensor_entry(Cursor& in) {
  TensorEntry entry{.name = in.read<std::string>()};
  const auto rank = in.read<uint32_t>();
  if (rank > kMaxAxes) fail("{} is damaged: tensor {} has {} axes", in.path(), quote(entry.name), rank);
  std::array<int64_t, kMaxAxes> extents{};
  for (uint32_t axis = rank; axis > 0; --axis) extents[axis - 1] = in.read<int64_t>();
  try {
    entry.shape = Shape(std::span(extents).first(rank));
  } catch (const Error& error) {
    fail("{} is damaged: for {}, {}", in.path(), quote(entry.name), error.what());
  }
  entry.dtype = read_dtype(in, entry.name);
  entry.offset = in.read<uint64_t>();
  return entry;
}

GgufFile read_shard(const std::string& path, bool with_tensors) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  check_magic(*file);
  Cursor in(*file);
  Header header = read_header(in);
  GgufFile shard{.metadata = std::move(header.metadata), .paths = {path}};
  if (!with_tensors) return shard;

  const int64_t alignment = shard.metadata.find_int("general.alignment").value_or(kGgufDefaultAlignment);
  require(alignment > 0 && alignment <= UINT32_MAX, "{} is damaged: general.alignment is {}", path, alignment);
  std::vector<TensorEntry> entries;
  while (entries.size() < header.tensor_count) entries.push_back(read_tensor_entry(in));
  const uint64_t data_start = round_up(in.offset(), alignment);
  for (TensorEntry& entry : entries) {
    if (entry.offset % alignment != 0 || entry.offset > INT64_MAX) {
      fail("{} is damaged: tensor {} is at offset {}, with an alignment of {}", path, quote(entry.name), entry.offset,
           alignment);
    }
    shard.tensors.push_back(file->weight(std::move(entry.name), entry.dtype, entry.shape, data_start + entry.offset));
  }
  file->require_disjoint(shard.tensors);
  file->release_pages(file->bytes().first(in.offset()));
  return shard;
}

// A file's place in a split model. A whole model is shard 0 of 1.
struct Split {
  int64_t index;
  int64_t count;

  static Split of(const GgufFile& shard) {
    const Split split{shard.metadata.find_int("split.no").value_or(0),
                      std::max<int64_t>(shard.metadata.find_int("split.count").value_or(1), 1)};
    require(split.index >= 0 && split.index < split.count && split.count <= kMaxShards,
            "{} is damaged: split.no is {} and split.count is {}", shard.paths[0], split.index, split.count);
    return split;
  }

  std::string suffix() const { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); }
  bool operator==(const Split&) const = default;
};

// Reads another shard of the model whose shard `own` is at `path`.
GgufFile read_sibling(const std::string& path, Split own, int64_t index, bool with_tensors) {
  require(path.ends_with(own.suffix()), "{} is shard {} of {}, so its name must end in {} for the others to be found",
          path, own.index + 1, own.count, own.suffix());
  const Split wanted{index, own.count};
  const std::string sibling = path.substr(0, path.size() - own.suffix().size()) + wanted.suffix();
  require(path_exists(sibling), "shard {} of {} is missing: {}", index + 1, own.count, sibling);
  GgufFile shard = read_shard(sibling, with_tensors);
  require(Split::of(shard) == wanted, "{} is not shard {} of {}, as its name says", sibling, index + 1, own.count);
  return shard;
}

GgufFile read_first_shard(const std::string& path, bool with_tensors) {
  GgufFile shard = read_shard(path, with_tensors);
  const Split split = Split::of(shard);
  return split.index == 0 ? std::move(shard) : read_sibling(path, split, 0, with_tensors);
}

}  // namespace

GgufFile read_gguf(const std::string& path) {
  GgufFile model = read_first_shard(path, true);
  const Split split = Split::of(model);
  for (int64_t index = 1; index < split.count; ++index) {
    const GgufFile shard = read_sibling(model.paths[0], split, index, true);
    model.tensors.insert(model.tensors.end(), shard.tensors.begin(), shard.tensors.end());
    model.paths.push_back(shard.paths[0]);
  }
  if (split.count > 1) {
    const int64_t expected = model.metadata.find_int("split.tensors.count").value_or(std::ssize(model.tensors));
    require(expected == std::ssize(model.tensors), "the shards of {} hold {} tensors, but should hold {}", path,
            model.tensors.size(), expected);
  }
  std::unordered_set<std::string_view> names;
  for (const Weight& tensor : model.tensors) {
    if (!names.insert(tensor->name).second) fail("{} is damaged: tensor {} appears twice", path, quote(tensor->name));
  }
  return model;
}

Metadata read_gguf_metadata(const std::string& path) { return read_first_shard(path, false).metadata; }

}  // namespace temper
