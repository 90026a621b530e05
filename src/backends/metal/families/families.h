#pragma once

#include "backends/metal/builder.h"
#include "dispatch/registry.h"

namespace temper::metal {

// `pipelines` says which threadgroups the device admits, and must outlive the registry.
void add_linear_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_expert_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_attention_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_latent_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_delta_net_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_row_families(Registry<Builder>& registry, Pipelines& pipelines);
void add_reduce_families(Registry<Builder>& registry, Pipelines& pipelines);

inline void add_families(Registry<Builder>& registry, Pipelines& pipelines) {
  add_linear_families(registry, pipelines);
  add_expert_families(registry, pipelines);
  add_attention_families(registry, pipelines);
  add_latent_families(registry, pipelines);
  add_delta_net_families(registry, pipelines);
  add_row_families(registry, pipelines);
  add_reduce_families(registry, pipelines);
}

}  // namespace temper::metal
