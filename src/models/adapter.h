#pragma once

// A LoRA adapter: a GGUF file or a PEFT folder, seen as GGUF's tensor names.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/checkpoint.h"

namespace temper {

constexpr std::string_view kEmbeddingName = "token_embd.weight";
constexpr std::string_view kHeadName = "output.weight";

// What an adapter adds to one matrix: gain * up down.
struct Factors {
  Weight down;      // [rank, inputs]. The embedding's is [vocabulary, rank], like the table that it changes.
  Weight up;        // [outputs, rank]
  double gain = 1;  // alpha / rank, or under rsLoRA alpha / sqrt(rank).

  int64_t rank() const { return up->shape[1]; }
};

struct Adapter {
  std::string path;
  std::map<std::string, Factors, std::less<>> matrices;  // By the name of the model's: "blk.0.attn_q.weight".
  bool from_folder = false;                              // Which order the factors are in, as for a Checkpoint.
  std::string architecture;                              // Only a GGUF file says.
  std::string base_model;                                // Only a folder says: a path, or a name on the hub.
  std::vector<Weight> base_copies;  // PEFT saves the embedding and the head themselves beside their factors.

  // Puts the factors in a folder's order or in GGUF's. The adapter must have passed check_adapter.
  void reorder(const Checkpoint& base, bool as_folder);
};

// Refuses anything in it that is not plain LoRA.
Adapter read_adapter(const std::string& path);

// Throws, naming the tensor, unless the adapter fits this model.
void check_adapter(const Adapter& adapter, const Checkpoint& base);

// Read, checked, and in the model's order.
Adapter open_adapter(const std::string& path, const Checkpoint& base);

}  // namespace temper
