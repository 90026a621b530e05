#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace temper {

// A GGUF value, in the exact type that its file gave it.
using MetadataValue =
    std::variant<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, float, bool, std::string, uint64_t, int64_t,
                 double, std::vector<uint8_t>, std::vector<int8_t>, std::vector<uint16_t>, std::vector<int16_t>,
                 std::vector<uint32_t>, std::vector<int32_t>, std::vector<float>, std::vector<bool>,
                 std::vector<std::string>, std::vector<uint64_t>, std::vector<int64_t>, std::vector<double>>;

// GGUF's ids for the types of values.
enum class GgufType : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

bool is_array(const MetadataValue& value);
GgufType element_type(const MetadataValue& value);  // Of a scalar, its own type.
std::string type_name(const MetadataValue& value);  // "u32", "array of string"

// A model's key-values, in the order of their file.
class Metadata {
 public:
  struct Entry {
    std::string key;
    MetadataValue value;
  };

  std::span<const Entry> entries() const { return entries_; }
  const MetadataValue* find(std::string_view key) const;
  bool contains(std::string_view key) const { return find(key) != nullptr; }

  // A key that is already there keeps its place. The C++ type is the GGUF type: set("n", uint32_t{7}).
  void set(std::string key, MetadataValue value);
  void merge(Metadata other);  // Sets every entry of `other`.
  void erase(std::string_view key);

  // `get` throws, naming the key, when it is absent or of the wrong kind; `find` throws only for the wrong kind.
  // An integer of any width is an int, and any number a float.
  int64_t get_int(std::string_view key) const;
  double get_float(std::string_view key) const;
  bool get_bool(std::string_view key) const;
  std::string_view get_string(std::string_view key) const;
  std::optional<int64_t> find_int(std::string_view key) const;
  std::optional<double> find_float(std::string_view key) const;
  std::optional<bool> find_bool(std::string_view key) const;
  std::optional<std::string_view> find_string(std::string_view key) const;

  std::vector<int64_t> get_ints(std::string_view key) const;  // Also reads an array of bools.
  std::vector<float> get_floats(std::string_view key) const;
  std::span<const std::string> get_strings(std::string_view key) const;

 private:
  const MetadataValue& at(std::string_view key) const;

  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace temper
