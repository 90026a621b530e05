#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "models/adapter_stack.h"
#include "models/architecture.h"

namespace temper {

// Bounds on what a file may claim.
constexpr int64_t kMaxSize = int64_t{1} << 30;
constexpr int kMaxHeadDim = 4096;

// An architecture's way into a checkpoint. It checks what it hands out, and remembers what was never asked for.
class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const Architecture& architecture, std::span<const Adapter> adapters,
         WithMtp mtp);

  RopePairing pairing() const { return pairing_; }
  bool from_folder() const { return checkpoint_.from_folder; }
  bool wants_mtp() const { return mtp_ != WithMtp::No; }
  int64_t total_bytes() const;
  AdapterStack& adapters() { return adapters_; }

  // Keys are given without the architecture's prefix. With no fallback, a key must be present.
  int size(std::string_view key, std::optional<int> fallback = {});        // From 1 to 2^30.
  float number(std::string_view key, std::optional<float> fallback = {});  // Positive and finite.
  std::string_view text(std::string_view key, std::string_view fallback);
  bool flag(std::string_view key, bool fallback);
  bool is_set(std::string_view key) const;  // Present, and not zero.

  bool has_tensor(std::string_view name) const { return tensors_.contains(name); }
  int64_t rows_of(std::string_view name) const;
  Weight matrix(std::string_view name, int64_t outputs, int64_t inputs);  // In the checkpoint's own format.
  const Weight& take(std::string_view name, const Shape& shape);          // Likewise, of any shape.
  Weight vector(std::string_view name, int64_t length);                   // As F32.
  Weight optional_vector(std::string_view name, int64_t length);
  Weight one_row(std::string_view name, int64_t length);     // As F32 [1, length], though files may leave out the 1.
  Weight floats(std::string_view name, const Shape& shape);  // As F32.
  // A stack of [experts, outputs, inputs]: the tensor itself, or its pieces (see stacks.h).
  std::vector<Weight> slabs(std::string_view name, const Shape& shape);

  // Excuses the tensors of `count` blocks from `first`, on which the logits do not depend.
  void leave_blocks(int first, int count);

  // Throws for a tensor, an adapter's factors, or a key that changes the arithmetic, which was not asked for.
  void refuse_leftovers() const;

 private:
  std::string full_key(std::string_view key) const;
  std::string read_key(std::string_view key);
  const Weight& find(std::string_view name) const;

  const Checkpoint& checkpoint_;
  std::string_view architecture_;
  RopePairing pairing_;
  WithMtp mtp_;
  std::map<std::string_view, Weight> tensors_;
  std::set<const HostTensor*> taken_;
  std::set<std::string, std::less<>> read_keys_;
  AdapterStack adapters_;
};

}  // namespace temper
