#pragma once

#include <string>
#include <string_view>

namespace temper {

// Finds "owner/name[:quant]" in the Hugging Face cache, downloading what is missing. Returns the path of a GGUF file
// (the first shard of a split one) or, for a repository of safetensors, of its folder. Without a network, or with
// HF_HUB_OFFLINE set, it answers from the cache.
std::string resolve_hub_model(std::string_view reference);

}  // namespace temper
