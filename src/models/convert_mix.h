#pragma once

// A mix, such as Q4_K_M, gives each tensor of a model its format. A name means what it means in llama.cpp, tensor for
// tensor, so that files of one name have one size and one speed.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/gguf_writer.h"
#include "files/metadata.h"

namespace temper {

struct Mix {
  // A tensor's place among those with its role, in the order of the layers.
  struct Place {
    int64_t index;
    int64_t count;
    int64_t queries_per_key;
  };

  // The format for one role, with a finer one in the places where errors cost most.
  struct Rule {
    DType usual;
    DType finer = usual;
    bool (*wants_finer)(const Place&) = nullptr;
  };

  std::string_view name;
  uint32_t file_type;  // general.file_type
  DType base;
  Rule attention_value = {base};
  Rule ffn_down = {base};
  DType attention_output = base;
};

// Matches in any case, and Q4_K is Q4_K_M. Throws for an unknown name, listing the known ones.
const Mix& find_mix(std::string_view name);
std::string mix_names();

// Replaces each tensor's dtype. Returns how many had rows too odd for the mix's own choice, and got another format.
int apply_mix(const Mix& mix, const Metadata& metadata, std::span<GgufTensorInfo> tensors);

}  // namespace temper
