#include "files/metadata.h"

#include <array>
#include <limits>

#include "core/error.h"
#include "files/file_io.h"

namespace temper {
namespace {

constexpr size_t kScalarTypes = std::variant_size_v<MetadataValue> / 2;

template <class T>
concept IntegerArray = std::is_integral_v<typename T::value_type> && !std::is_same_v<T, std::string>;
template <class T>
concept NumberArray = std::is_arithmetic_v<typename T::value_type> && !std::is_same_v<T, std::string>;
template <class T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

[[noreturn]] void wrong_type(std::string_view key, const MetadataValue& value, std::string_view wanted) {
  fail("the metadata key {} has type {}, but should be {}", quote(key), type_name(value), wanted);
}

template <class T>
const T& exactly(std::string_view key, const MetadataValue& value, std::string_view wanted) {
  const T* held = std::get_if<T>(&value);
  if (held == nullptr) wrong_type(key, value, wanted);
  return *held;
}

template <class T>
int64_t widen(std::string_view key, T number) {
  if constexpr (std::is_same_v<T, uint64_t>) {
    if (number > std::numeric_limits<int64_t>::max()) fail("the metadata key {} is too large: {}", quote(key), number);
  }
  return static_cast<int64_t>(number);
}

}  // namespace

bool is_array(const MetadataValue& value) { return value.index() >= kScalarTypes; }

GgufType element_type(const MetadataValue& value) {
  // The alternatives are in GGUF's order, without the id that marks an array.
  const size_t index = value.index() % kScalarTypes;
  return static_cast<GgufType>(index < static_cast<size_t>(GgufType::Array) ? index : index + 1);
}

std::string type_name(const MetadataValue& value) {
  constexpr std::array kNames = {"u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "u64", "i64", "f64"};
  return std::string(is_array(value) ? "array of " : "") + kNames[value.index() % kScalarTypes];
}

const MetadataValue* Metadata::find(std::string_view key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].value;
}

const MetadataValue& Metadata::at(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (value == nullptr) fail("the metadata key {} is missing", quote(key));
  return *value;
}

void Metadata::set(std::string key, MetadataValue value) {
  const auto [place, added] = index_.try_emplace(key, entries_.size());
  if (added) entries_.emplace_back().key = std::move(key);
  entries_[place->second].value = std::move(value);
}

void Metadata::merge(Metadata other) {
  for (Entry& entry : other.entries_) set(std::move(entry.key), std::move(entry.value));
}

void Metadata::erase(std::string_view key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  const size_t erased = found->second;
  index_.erase(found);
  entries_.erase(entries_.begin() + erased);
  for (auto& [name, place] : index_) place -= place > erased ? 1 : 0;
}

int64_t Metadata::get_int(std::string_view key) const {
  const MetadataValue& value = at(key);
  const auto convert = [&]<class T>(const T& held) -> int64_t {
    if constexpr (Number<T> && std::is_integral_v<T>) return widen(key, held);
    wrong_type(key, value, "an integer");
  };
  return std::visit(convert, value);
}

double Metadata::get_float(std::string_view key) const {
  const MetadataValue& value = at(key);
  const auto convert = [&]<class T>(const T& held) -> double {
    if constexpr (Number<T>) return static_cast<double>(held);
    wrong_type(key, value, "a number");
  };
  return std::visit(convert, value);
}

bool Metadata::get_bool(std::string_view key) const { return exactly<bool>(key, at(key), "a bool"); }

std::string_view Metadata::get_string(std::string_view key) const {
  return exactly<std::string>(key, at(key), "a string");
}

std::optional<int64_t> Metadata::find_int(std::string_view key) const {
  return contains(key) ? std::optional(get_int(key)) : std::nullopt;
}

std::optional<double> Metadata::find_float(std::string_view key) const {
  return contains(key) ? std::optional(get_float(key)) : std::nullopt;
}

std::optional<bool> Metadata::find_bool(std::string_view key) const {
  return contains(key) ? std::optional(get_bool(key)) : std::nullopt;
}

std::optional<std::string_view> Metadata::find_string(std::string_view key) const {
  return contains(key) ? std::optional(get_string(key)) : std::nullopt;
}

std::vector<int64_t> Metadata::get_ints(std::string_view key) const {
  const MetadataValue& value = at(key);
  const auto convert = [&]<class T>(const T& held) -> std::vector<int64_t> {
    if constexpr (IntegerArray<T>) {
      std::vector<int64_t> numbers(held.size());
      for (size_t i = 0; i < held.size(); ++i) numbers[i] = widen(key, held[i]);
      return numbers;
    }
    wrong_type(key, value, "an array of integers");
  };
  return std::visit(convert, value);
}

std::vector<float> Metadata::get_floats(std::string_view key) const {
  const MetadataValue& value = at(key);
  const auto convert = [&]<class T>(const T& held) -> std::vector<float> {
    if constexpr (NumberArray<T>) return std::vector<float>(held.begin(), held.end());
    wrong_type(key, value, "an array of numbers");
  };
  return std::visit(convert, value);
}

std::span<const std::string> Metadata::get_strings(std::string_view key) const {
  return exactly<std::vector<std::string>>(key, at(key), "an array of strings");
}

}  // namespace temper
