#include "files/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "files/file_io.h"
#include "files/json_fields.h"
#include "files/mapped_file.h"

namespace temper {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

// Nothing, unless it is an array of sizes.
std::optional<std::vector<int64_t>> sizes_in(const Json& array) {
  if (!array.is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : array) {
    if (!item.is_number_integer() || item.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

Weight read_tensor(const MappedFile& file, uint64_t data_start, const std::string& name, const Json& entry) {
  const Json& type = member(entry, "dtype");
  const auto extents = sizes_in(member(entry, "shape"));
  const auto range = sizes_in(member(entry, "data_offsets"));
  require(type.is_string() && extents && range && range->size() == 2,
          "{} is damaged: tensor {} has no valid dtype, shape and data_offsets", file.path(), quote(name));

  const auto& spelling = type.get_ref<const std::string&>();
  const std::optional<DType> dtype = dtype_from_name(spelling);
  require(dtype && is_float(*dtype), "{}: tensor {} has type {}; the supported types are F32, F16 and BF16",
          file.path(), quote(name), quote(spelling));
  Shape shape;
  try {
    shape = Shape(*extents);
  } catch (const Error& error) {
    fail("{} is damaged: for {}, {}", file.path(), quote(name), error.what());
  }
  require(range->back() - range->front() == size_bytes(*dtype, shape.elements()),
          "{} is damaged: the offsets of tensor {} do not match its shape {}", file.path(), quote(name), shape.str());
  return file.weight(name, *dtype, shape, data_start + range->front());
}

std::vector<Weight> read_shards(const std::string& folder, const std::string& index_path) {
  const ShardIndex index = read_shard_index(index_path);
  std::vector<Weight> tensors;
  std::set<std::string_view> names;
  for (const std::string& shard : index.shards) {
    for (const Weight& tensor : read_safetensors(fmt::format("{}/{}", folder, shard))) {
      require(names.insert(tensor->name).second, "{}: tensor {} is in two shards", folder, quote(tensor->name));
      tensors.push_back(tensor);
    }
  }
  for (const std::string& name : index.tensors) {
    require(names.contains(name), "{} lists tensor {}, which no shard holds", index_path, quote(name));
  }
  return tensors;
}

}  // namespace

ShardIndex read_shard_index(const std::string& path) {
  const Json json = read_json_file(path);
  const Json& weight_map = member(json, "weight_map");
  require(weight_map.is_object() && !weight_map.empty(), "{} is damaged: it has no weight_map", path);
  ShardIndex index;
  for (const auto& [tensor, shard] : weight_map.get_ref<const Json::object_t&>()) {
    require(shard.is_string() && shard.get_ref<const std::string&>().find('/') == std::string::npos,
            "{} is damaged: a shard must be a file in the same folder", path);
    index.tensors.push_back(tensor);
    index.shards.insert(shard.get<std::string>());
  }
  return index;
}

std::vector<Weight> read_safetensors(const std::string& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  const std::string_view contents = file->text();
  refuse_placeholder(path, contents.substr(0, 1024));

  uint64_t header_bytes = 0;
  require(contents.size() > sizeof header_bytes && contents[sizeof header_bytes] == '{', "{} is not a safetensors file",
          path);
  std::memcpy(&header_bytes, contents.data(), sizeof header_bytes);
  require(header_bytes <= kMaxHeaderBytes, "{} is damaged: its header claims {} bytes", path, header_bytes);
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  require(data_start <= contents.size(), "{} is truncated: it ends inside its header", path);

  const Json header = parse_json(contents.substr(sizeof header_bytes, header_bytes), path);
  std::vector<Weight> tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() != "__metadata__") tensors.push_back(read_tensor(*file, data_start, entry.key(), *entry));
  }
  file->require_disjoint(tensors);
  return tensors;
}

std::vector<Weight> read_safetensors_folder(const std::string& folder) {
  const std::string single = folder + "/model.safetensors";
  const std::string index = single + ".index.json";
  if (path_exists(single)) return read_safetensors(single);
  require(path_exists(index), "{} has neither model.safetensors nor model.safetensors.index.json", folder);
  return read_shards(folder, index);
}

}  // namespace temper
